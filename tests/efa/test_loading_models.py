"""Folders, repositories and single files that diffusers alone would load wrongly or not at all."""

import json
import runpy
from types import SimpleNamespace

import diffusers
import pytest
import torch
from diffusers.models import attention_processor
from safetensors.torch import save_file

from efa_diffusers import FairDiffusionPipeline, UserError, fair_class, load_demo, load_model, make_fair
from efa_diffusers.hosts import host_of
from efa_diffusers.pipelines import sources
from efa_diffusers.pipelines.classes import HALF
from efa_diffusers.pipelines.loading import place
from efa_diffusers.pipelines.sources import SingleFile, needed_variant
from tests.efa import tiny, tiny_transformers
from tests.efa.original_layout import original_checkpoint
from tests.efa.tiny import DOCTOR, gap, run, seeded


@pytest.mark.parametrize("family", tiny_transformers.FAMILIES)
def test_every_family_loads_as_its_own_class_and_saves_as_stock(family, tmp_path):
    stock = tiny_transformers.stock_pipeline(family)
    fair = make_fair(stock)
    fair.load_efa("race", method="repaint")
    fair.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "model_index.json").read_text())["_class_name"] == type(stock).__name__
    loaded = load_model(str(tmp_path))
    assert type(loaded) is fair_class(type(stock)) and loaded.efa_setup.axes == fair.efa_setup.axes
    keywords = tiny_transformers.options(family) | {"prompt": DOCTOR, "num_inference_steps": 1, "output_type": "np"}
    assert gap(loaded(generator=seeded(), efa_scale=0, **keywords), stock(generator=seeded(), **keywords)) < 1e-5
    half = FairDiffusionPipeline.from_pretrained(tmp_path, dtype=HALF)
    assert half.transformer.dtype == (torch.float16 if family == "pixart" else torch.bfloat16)
    assert host_of(half).fingerprint() == host_of(stock).fingerprint()
    assert type(FairDiffusionPipeline.from_pipe(stock)) is type(loaded)


@pytest.mark.parametrize("family", ["sd3", "flux", "pixart", "sana"])
def test_another_checkpoint_of_a_family_has_another_fingerprint(family):
    host = host_of(tiny_transformers.stock_pipeline(family))
    before, host.pipe.transformer = host.fingerprint(), type(host.denoiser).from_config(host.denoiser.config)
    assert host.fingerprint() != before


def test_a_task_class_finds_its_counterpart_or_refuses(tmp_path):
    tiny_transformers.stock_pipeline("flux").save_pretrained(tmp_path)
    img2img = fair_class(diffusers.StableDiffusionImg2ImgPipeline).from_pretrained(tmp_path)
    assert img2img.stock_class is diffusers.FluxImg2ImgPipeline
    assert FairDiffusionPipeline.from_pipe(img2img).stock_class is diffusers.FluxPipeline
    index = json.loads((tmp_path / "model_index.json").read_text())
    (tmp_path / "model_index.json").write_text(json.dumps(index | {"_class_name": "FluxKontextPipeline"}))
    with pytest.raises(UserError, match="does not steer a FluxKontextPipeline"):
        load_model(str(tmp_path))


def test_the_refiners_folder_loads_as_img2img(tmp_path):
    parts = tiny.components("sdxl") | {"text_encoder": None, "tokenizer": None}
    diffusers.StableDiffusionXLImg2ImgPipeline(**parts).save_pretrained(tmp_path)
    assert FairDiffusionPipeline.from_pretrained(tmp_path).stock_class is diffusers.StableDiffusionXLImg2ImgPipeline


def test_defaults_are_the_pipelines_own_unless_the_folder_has_some(tmp_path):
    sizes = {"height": 1024, "width": 1024}
    for family, expected in {
        "sana": sizes | {"num_inference_steps": 20, "guidance_scale": 4.5},
        "z": sizes | {"num_inference_steps": 50, "guidance_scale": 5.0},
        "qwen": {"height": 256, "width": 256, "num_inference_steps": 50, "true_cfg_scale": 4.0},
    }.items():
        assert host_of(tiny_transformers.stock_pipeline(family)).defaults() == expected
    tiny_transformers.stock_pipeline("flux").save_pretrained(tmp_path)
    own = {"height": 16, "width": 40, "num_inference_steps": 2, "max_sequence_length": 8}
    index = json.loads((tmp_path / "model_index.json").read_text())
    (tmp_path / "model_index.json").write_text(json.dumps(index | {"_efa_defaults": own}))
    load_model(str(tmp_path)).save_pretrained(tmp_path / "again")
    pipe = load_model(str(tmp_path / "again"))
    assert host_of(pipe).defaults() == own | {"guidance_scale": 3.5}
    assert fair_class(diffusers.FluxImg2ImgPipeline).from_pipe(pipe).efa_defaults == own
    (tmp_path / "model_index.json").write_text(json.dumps(index | {"_efa_defaults": {"heigth": 16}}))
    with pytest.raises(UserError, match=r"invalid _efa_defaults: .*heigth"):
        load_model(str(tmp_path))


def test_an_unknown_built_in_model_is_refused():
    with pytest.raises(UserError, match='no built-in model "crowds"'):
        load_demo("crowds")


def test_a_folder_with_only_fp16_weights(stock, tmp_path):
    stock.to(dtype=torch.float16).save_pretrained(tmp_path, variant="fp16")
    loaded = load_model(str(tmp_path))
    assert loaded.unet.dtype == torch.float32 and gap(run(loaded), run(stock.to(dtype=torch.float32))) < 1e-5


@pytest.mark.parametrize(
    ("files", "variant"),
    [
        (["unet/diffusion_pytorch_model.fp16.safetensors", "vae/diffusion_pytorch_model.bin"], "fp16"),
        (["unet/diffusion_pytorch_model.bf16-00001-of-00002.safetensors"], "bf16"),
        (["unet/diffusion_pytorch_model.fp16.safetensors", "unet/diffusion_pytorch_model.safetensors"], None),
        (["unet/diffusion_pytorch_model-00001-of-00002.safetensors", "extra/model.fp16.safetensors"], None),
    ],
)
def test_a_repositorys_variant_is_chosen_only_if_it_is_needed(files, variant, monkeypatch):
    info = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in files])
    monkeypatch.setattr(sources, "model_info", lambda *_, **__: info)
    assert needed_variant("owner/name", ("unet", "vae"), {}) == variant


@pytest.mark.parametrize(
    ("marks", "metadata", "prediction"),
    [
        ([], None, "epsilon"),
        (["v_pred"], None, "v_prediction"),
        (["v_pred", "ztsnr"], None, "v_prediction"),
        ([], {"modelspec.prediction_type": "v"}, "v_prediction"),
    ],
)
def test_a_single_files_marks_set_its_scheduler(stock, marks, metadata, prediction, tmp_path):
    stock.scheduler = diffusers.PNDMScheduler(skip_prk_steps=True)
    stock.save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    save_file(original_checkpoint(stock.unet) | {mark: torch.empty(0) for mark in marks}, file, metadata)
    parts = {"config": str(tmp_path), "vae": stock.vae, "text_encoder": stock.text_encoder}
    scheduler = FairDiffusionPipeline.from_single_file(file, **parts).scheduler
    scheduler.set_timesteps(4)
    assert scheduler.config.prediction_type == prediction
    assert (scheduler.alphas_cumprod[int(scheduler.timesteps[0])] < 1e-6) == ("ztsnr" in marks)
    assert FairDiffusionPipeline.from_single_file(file, scheduler=stock.scheduler, **parts).scheduler is stock.scheduler


@pytest.mark.parametrize(("spread", "name"), [(0.12, "stable-diffusion-2-1"), (0.06, "stable-diffusion-2-1-base")])
def test_an_sd2_file_gets_the_configs_of_its_kind_from_a_repository_that_exists(spread, name):
    tensors = {
        "model.diffusion_model.input_blocks.2.1.transformer_blocks.0.attn2.to_k.weight": torch.zeros(1, 1024),
        "model.diffusion_model.output_blocks.11.1.transformer_blocks.0.norm1.bias": torch.tensor([spread, -spread]),
    }
    assert SingleFile.read("model.ckpt", tensors).config == f"sd2-community/{name}"


def test_a_flux2_file_says_how_to_load_it(tmp_path):
    names = ("double_blocks.0.img_attn.qkv.weight", "double_stream_modulation_img.lin.weight")
    save_file({name: torch.zeros(1) for name in names}, tmp_path / "flux2.safetensors")
    with pytest.raises(UserError, match=r"Flux2Transformer2DModel\.from_single_file"):
        load_model(str(tmp_path / "flux2.safetensors"))


@pytest.mark.parametrize(("gigabytes", "expected"), [(40, "to"), (32, "model"), (24, "sequential")])
def test_a_model_is_offloaded_only_as_far_as_it_must_be(gigabytes, expected):
    done = []
    parts = {name: torch.nn.Linear(size, 2**28, False, "meta") for name, size in (("transformer", 22), ("t5", 9))}
    pipe = SimpleNamespace(
        components=parts,
        to=lambda _: done.append("to"),
        enable_model_cpu_offload=lambda device: done.append("model"),
        enable_sequential_cpu_offload=lambda device: done.append("sequential"),
    )
    place(pipe, torch.device("cuda"), gigabytes * 2**30)
    assert done == [expected]


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_processor_imports_when_diffusers_has_no_xformers(monkeypatch):
    for name in [name for name in vars(attention_processor) if "XFormers" in name]:
        monkeypatch.delattr(attention_processor, name)
    assert "EFAAttnProcessor" in runpy.run_module("efa_diffusers.steering.processor")
