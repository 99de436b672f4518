"""The user's scheduler, LoRA, negative prompt and size, as the commands take them."""

import json

import diffusers
import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from PIL import Image
from safetensors.torch import save_file

from efa_diffusers import UserError, load_demo
from efa_diffusers.attributes import GENDER
from efa_diffusers.cli import main
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.hosts import host_of
from efa_diffusers.hosts.base import DEFAULTS_KEY
from efa_diffusers.runs.customising import load_loras, set_scheduler
from efa_diffusers.runs.generation import generate_run
from efa_diffusers.runs.sampling import sampling_options
from efa_diffusers.runs.settings import SamplingSettings
from tests.efa import tiny_transformers
from tests.efa.scripted import repainting
from tests.efa.test_host_features import lora_weights
from tests.efa.tiny import DOCTOR, gap, run, seeded


def test_generate_gives_what_a_program_with_the_same_choices_gives(demo, tmp_path):
    donor = load_demo().unet
    donor.add_adapter(LoraConfig(r=2, lora_alpha=2, target_modules=["to_v"], init_lora_weights=False))
    weights = {f"unet.{name}": value for name, value in get_peft_model_state_dict(donor).items()}
    save_file(weights, lora := tmp_path / "my style.safetensors")
    flags = {"--scheduler": "Euler a", "--lora": f"{lora}:0.5", "--negative-prompt": "tower", "--width": 96}

    def generate(flags):
        fixed = f"--model demo --axes race --scale 0 --images 2 --steps 3 --out {tmp_path}/out"
        main(["generate", DOCTOR, *fixed.split(), *(str(word) for pair in flags.items() for word in pair)])

    generate(flags)
    demo.scheduler = diffusers.EulerAncestralDiscreteScheduler.from_config(demo.scheduler.config)
    demo.load_lora_weights(weights, adapter_name="style")
    demo.set_adapters("style", 0.5)
    own = demo(DOCTOR, negative_prompt="tower", width=96, height=64, num_inference_steps=3, generator=seeded(1))
    assert gap(np.array(Image.open(tmp_path / "out/000001.png"), int), np.array(own.images[0], int)) <= 1

    for other in ({"--scheduler": "euler"}, {"--lora": lora}, {"--negative-prompt": "hut"}, {"--height": 96}):
        with pytest.raises(SystemExit, match="another run"):
            generate(flags | other)


@pytest.mark.parametrize(
    ("name", "kind", "config"),
    [
        ("DPM++ 2M Karras", "DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
        ("dpm++_2m_sde", "DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
        ("euler-trailing", "EulerDiscreteScheduler", {"timestep_spacing": "trailing", "use_karras_sigmas": False}),
        ("DDIM", "DDIMScheduler", {"clip_sample": False}),
        ("DEISMultistepScheduler", "DEISMultistepScheduler", {}),
    ],
)
def test_a_scheduler_keeps_the_models_noise_levels(stock, name, kind, config):
    stock.scheduler = diffusers.EulerDiscreteScheduler(beta_end=0.012, use_karras_sigmas=True)
    set_scheduler(stock, name)
    assert type(stock.scheduler).__name__ == kind
    assert (config | {"beta_end": 0.012}).items() <= dict(stock.scheduler.config).items()


def test_a_scheduler_from_a_file_and_those_that_do_not_suit(stock, tmp_path):
    diffusers.UniPCMultistepScheduler(solver_order=3).save_pretrained(tmp_path)
    set_scheduler(stock, str(tmp_path / "scheduler_config.json"))
    assert stock.scheduler.config.solver_order == 3
    (tmp_path / "list.json").write_text(json.dumps([]))
    for name, message in [
        ("eulr", "Unknown scheduler"),
        ("ddim-karras", "has no use_karras_sigmas"),
        ("FlowMatchEulerDiscreteScheduler", "cannot follow"),
        (str(tmp_path / "list.json"), "not a scheduler's config"),
    ]:
        with pytest.raises(UserError, match=message):
            set_scheduler(stock, name)
    stock.scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    set_scheduler(stock, "euler")
    assert stock.scheduler.config.shift == 3
    with pytest.raises(UserError, match="cannot follow"):
        set_scheduler(stock, "euler-a")


def test_several_loras_add_up_and_a_wrong_one_is_refused(fair, tmp_path):
    save_file(weights := lora_weights(), lora := tmp_path / "style.safetensors")
    plain = run(fair)
    load_loras(fair, [str(lora), f"{tmp_path}:-1"])
    assert gap(run(fair), plain) < 1e-4
    fair.set_adapters("lora_0")
    assert gap(run(fair), plain) > 1e-3
    fair.unload_lora_weights()
    for content, message in [
        ({"transformer.blocks.0.to_q.lora_A.weight": torch.ones(2, 4)}, "not a LoRA for this model"),
        ({"weight": torch.ones(2)}, "not a LoRA for this model"),
        ({name: value.repeat(2, 2) for name, value in weights.items()}, "not a LoRA for this model"),
    ]:
        save_file(content, lora)
        with pytest.raises(UserError, match=message):
            load_loras(fair, [str(lora)])
    lora.write_bytes(lora.read_bytes()[:40])
    with pytest.raises((UserError, OSError), match=lora.name):
        load_loras(fair, [str(lora)])
    with pytest.raises(UserError, match="There is no LoRA"):
        load_loras(fair, ["loras/missing.safetensors"])


def test_a_negative_prompt_that_cannot_work_is_refused(fair, tmp_path):
    with pytest.raises(UserError, match="--guidance-scale is above 1"):
        sampling_options(fair, SamplingSettings(negative_prompt="blurry", guidance_scale=1))
    with pytest.raises(UserError, match="takes no true_cfg_scale"):
        sampling_options(fair, SamplingSettings(true_cfg_scale=2))
    fair.unload_efa()
    with pytest.raises(UserError, match="excludes female"):
        evaluate(fair, tmp_path, EvaluationSettings(negative_prompt="woman"), axes=[GENDER])


@pytest.mark.parametrize("family", tiny_transformers.FAMILIES)
def test_every_family_generates_evaluates_and_resumes(family, tmp_path):
    (fair, script), rows = repainting(tiny_transformers.stock_pipeline(family)), []
    options = tiny_transformers.options(family)
    flags = {name: options.pop(name) for name in list(options) if name in SamplingSettings.__dataclass_fields__}
    fair.register_to_config(**{DEFAULTS_KEY: options | {"num_inference_steps": 2}})
    (tmp_path / "prompts.txt").write_text(DOCTOR)
    sizes = {"images": 4, "late_word_step": 1, "preservation": "none", "metrics": ()}
    settings = EvaluationSettings(suite=str(tmp_path / "prompts.txt"), **sizes, **flags)

    def both():
        efa = {"efa_scale": 1, "efa_check": True}
        manifest = generate_run(fair, [DOCTOR], tmp_path / "run", settings, images=4, steps=None, **efa)
        return manifest, evaluate(fair, tmp_path, settings, perception=script.perception)

    manifest, results = both()
    assert Image.open(tmp_path / "run/000000.png").size == (flags["width"], flags["height"])
    assert results["protocol"]["num_inference_steps"] == 2
    assert list(manifest["missed"] == "") == list(manifest["race"] == "white")
    assert results["methods"]["efa"]["denoiser_work"] > 1 == results["methods"]["late_word"]["denoiser_work"]
    with host_of(fair).counting(rows.append):
        assert both()[1] == results
    assert not rows
