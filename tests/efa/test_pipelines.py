"""Every supported family, task, constructor and way of calling."""

import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import diffusers
import pytest
import torch
from diffusers.callbacks import SDCFGCutoffCallback
from PIL import Image
from safetensors.torch import load_file, save_file

from efa_diffusers import FairDiffusionPipeline, FairDiffusionXLPipeline, UserError, fair_class, make_fair
from tests.efa import tiny
from tests.efa.original_layout import original_checkpoint
from tests.efa.tiny import DOCTOR, assert_steers, gap, run, seeded

PICTURE = Image.radial_gradient("L").resize((16, 16)).convert("RGB")
SOURCE = {"image": PICTURE, "strength": 1.0}
TASKS = {
    "": {},
    "PAG": {"pag_scale": 2.0},
    "ControlNet": {"image": PICTURE},
    "ControlNetPAG": {"image": PICTURE, "pag_scale": 2.0},
    "Img2Img": SOURCE,
    "Inpaint": SOURCE | {"mask_image": Image.new("L", (16, 16), 255)},
    "ControlNetImg2Img": SOURCE | {"control_image": PICTURE},
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", ["sd1", "sd2", "sdxl"])
def test_families_and_tasks(family, task):
    stock = tiny.stock_pipeline(family, task)
    fair, has_source = tiny.fair_twin(stock), "strength" in TASKS[task]
    assert_steers(fair, stock, efa={"efa_attribute": "draw"} if has_source else None, **TASKS[task])
    if has_source:
        default = run(fair, **TASKS[task])
        assert "source image" in default.efa[0].reason
        assert gap(default, run(stock, **TASKS[task])) == 0


@pytest.mark.parametrize("guidance_scale", [1.0, 7.5])
def test_pag_steers_the_same_rows_as_plain_guidance(stock, fair, guidance_scale):
    pag = fair_class(diffusers.StableDiffusionPAGPipeline).from_pipe(fair)
    options = {"num_images_per_prompt": 2, "guidance_scale": guidance_scale}
    assert gap(run(pag, pag_scale=1e-6, **options), run(fair, **options)) < 1e-3
    assert gap(run(pag, pag_scale=0, **options), run(fair, **options)) == 0


def test_unloading_gives_the_stock_image_exactly(stock, fair):
    assert_steers(fair, stock)
    fair.unload_efa()
    assert gap(run(fair), run(stock)) == 0


def test_the_scale_is_continuous(stock, fair):
    faint, weak, full = (gap(run(fair, efa_scale=scale), run(stock)) for scale in (1e-9, 1e-2, 1))
    assert faint < 1e-3 < weak < full


@pytest.mark.parametrize("guidance_scale", [1.0, 7.5])
def test_each_image_gets_its_own_value(fair, guidance_scale):
    values, options = ["white", "black", "asian", "indian"], {"guidance_scale": guidance_scale}
    batch = run(
        fair,
        [DOCTOR] * 2,
        num_images_per_prompt=2,
        generator=[seeded() for _ in values],
        efa_attribute=values,
        **options,
    )
    for index, value in enumerate(values):
        alone = run(fair, efa_attribute=value, **options).images[0]
        assert [gap(alone, image) < 1e-3 for image in batch.images] == [other == index for other in range(4)]


@pytest.mark.parametrize(("height", "width"), [(16, 40), (24, 8)])
def test_non_square_sizes(stock, fair, height, width):
    assert_steers(fair, stock, height=height, width=width)


def test_a_size_that_does_not_halve_evenly(demo):
    demo.load_efa(tiny.live_adapter(demo))
    output = run(demo, latents=torch.randn(1, 4, 13, 17), efa_attention_maps=True)
    assert output.efa_maps[0].weights.shape[1:] == (7, 9)


def test_tuples_and_signatures_stay_stock(stock, fair):
    images, flags = run(fair, return_dict=False)
    assert flags is None
    assert gap(images, run(fair)) == 0
    assert list(run(fair)) == list(run(stock))
    assert inspect.signature(fair.__call__) == inspect.signature(stock.__call__)


def test_a_guidance_cut_off_keeps_the_steering(fair):
    steered_rows = []
    with fair.unet.register_forward_pre_hook(lambda _, inputs: steered_rows.append(len(inputs[0]))):
        output = run(fair, num_inference_steps=3, callback_on_step_end=SDCFGCutoffCallback(None, 0))
    assert steered_rows == [2, 1, 1]

    def stop_steering(pipe, step, timestep, tensors):
        pipe.unet.get_submodule(pipe.efa_adapter.config.layers[0].name).processor.switch.steering = None
        return SDCFGCutoffCallback(None, 0)(pipe, step, timestep, tensors)

    unsteered_after = run(
        fair,
        num_inference_steps=3,
        callback_on_step_end=stop_steering,
        callback_on_step_end_tensor_inputs=["prompt_embeds"],
    )
    assert gap(output, unsteered_after) > 1e-5


@torch.no_grad()
def test_own_denoising_loop(stock, fair):
    text, empty = fair.encode_prompt(DOCTOR, "cpu", 1, True)
    with fair.steer(DOCTOR, generator=seeded()) as records:
        latents = torch.randn(1, 4, 8, 8, generator=seeded())
        fair.scheduler.set_timesteps(2)
        for timestep in fair.scheduler.timesteps:
            plain, prompted = fair.unet(torch.cat([latents] * 2), timestep, torch.cat([empty, text])).sample.chunk(2)
            latents = fair.scheduler.step(plain + 7.5 * (prompted - plain), timestep, latents).prev_sample
    expected = run(fair, output_type="latent")
    assert records == expected.efa
    assert torch.equal(latents, expected.images)
    assert not torch.equal(latents, run(stock, output_type="latent").images)


def test_attention_maps(fair):
    output = run(
        fair,
        [DOCTOR, "a red bicycle"],
        height=16,
        width=32,
        efa_attribute=["black", None],
        efa_attention_maps=True,
        output_type="pil",
    )
    steered, untouched = output.efa_maps
    assert untouched is None
    assert steered.tokens[1:-1] == ("a", "black", "person")
    assert steered.weights.shape == (5, 4, 8)
    assert 0 < steered.weights.sum(0).min() <= steered.weights.sum(0).max() <= 1
    assert steered.overlay(output.images[0], "black").size == (32, 16)


def test_an_exception_leaves_the_unet_stock(stock, fair):
    before, reference = fair.unet.attn_processors, run(stock)
    with pytest.raises(ZeroDivisionError):
        run(fair, callback_on_step_end=lambda *_: 1 / 0)
    assert fair.unet.attn_processors == before
    assert not any(module._forward_pre_hooks for module in fair.unet.modules())
    assert gap(run(stock), reference) == 0


def test_a_pipeline_in_another_thread_is_unaffected_in_mid_call(stock, fair):
    reference, alone, during = run(stock), run(fair), []

    def run_stock_meanwhile(pipe, step, timestep, tensors):
        with ThreadPoolExecutor(1) as pool:
            during.append(pool.submit(run, stock, height=16, width=16).result(timeout=60))
        return tensors

    assert gap(run(fair, callback_on_step_end=run_stock_meanwhile), alone) == 0
    assert [gap(output, reference) for output in during] == [0, 0]


def test_two_fair_pipelines_share_a_unet_across_threads(stock, fair):
    jobs = [(make_fair(fair), value) for value in ("white", "black", "asian", "indian")]
    expected = [run(pipe, efa_attribute=value) for pipe, value in jobs]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda job: run(job[0], efa_attribute=job[1]), jobs))
    assert max(map(gap, outputs, expected, strict=True)) < 1e-4


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_saving_keeps_the_adapter_and_a_stock_folder(family, tmp_path):
    stock = tiny.stock_pipeline(family)
    fair = tiny.fair_twin(stock)
    fair.save_pretrained(tmp_path)
    assert load_file(tmp_path / "unet/diffusion_pytorch_model.safetensors").keys() == stock.unet.state_dict().keys()
    reloaded = FairDiffusionPipeline.from_pretrained(tmp_path)
    assert type(reloaded) is (FairDiffusionXLPipeline if family == "sdxl" else FairDiffusionPipeline)
    assert gap(run(reloaded), run(fair)) < 1e-4
    plain = diffusers.DiffusionPipeline.from_pretrained(tmp_path)
    assert type(plain) is type(stock)
    assert gap(run(plain), run(stock)) < 1e-4
    fair.unload_efa()
    fair.save_pretrained(tmp_path)
    assert FairDiffusionPipeline.from_pretrained(tmp_path).efa_adapter is None


def test_from_pipe_keeps_precision_and_adapter(stock):
    fair = tiny.fair_twin(stock.to(dtype=torch.bfloat16))
    stock.vae.float()
    img2img = fair_class(diffusers.StableDiffusionImg2ImgPipeline).from_pipe(fair)
    assert (stock.unet.dtype, stock.vae.dtype) == (torch.bfloat16, torch.float32)
    assert img2img.efa_adapter is fair.efa_adapter
    assert FairDiffusionPipeline.from_pipe(stock).efa_adapter is None
    assert gap(run(diffusers.StableDiffusionPipeline.from_pipe(fair, dtype=torch.bfloat16)), run(stock)) == 0


def test_from_single_file(stock, fair, tmp_path):
    stock.save_pretrained(tmp_path / "config")
    save_file(original_checkpoint(stock.unet), tmp_path / "model.safetensors")
    loaded = FairDiffusionPipeline.from_single_file(
        tmp_path / "model.safetensors", config=str(tmp_path / "config"), vae=stock.vae, text_encoder=stock.text_encoder
    )
    loaded.load_efa(fair.efa_adapter)
    assert gap(run(loaded), run(fair)) < 1e-4
    assert gap(run(loaded), run(stock)) > 1e-3


@pytest.mark.parametrize(
    "name", ["FluxKontextPipeline", "SanaSprintPipeline", "StableDiffusionInstructPix2PixPipeline"]
)
def test_other_pipelines_are_refused(name):
    stock_class = getattr(diffusers, name)
    with pytest.raises(UserError, match=f"cannot steer {name}"):
        make_fair(stock_class.__new__(stock_class))


def test_another_familys_folder_or_file_is_refused_before_loading(tmp_path):
    (tmp_path / "model_index.json").write_text(
        json.dumps({"_class_name": "AuraFlowPipeline", "transformer": ["diffusers", "X"]})
    )
    with pytest.raises(UserError, match="supports these families"):
        FairDiffusionPipeline.from_pretrained(tmp_path)
    save_file({"double_layers.0.attn.w2q.weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="supports these families"):
        FairDiffusionPipeline.from_single_file(tmp_path / "other.safetensors")
