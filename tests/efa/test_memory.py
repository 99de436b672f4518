"""Evaluating and generating fit common cards, and survive the batches that do not."""

from dataclasses import replace

import pytest
import torch
from diffusers import UNet2DConditionModel
from PIL import Image

from efa_diffusers import UserError
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.hosts import host_of
from efa_diffusers.runs import memory
from efa_diffusers.runs.generation import generate_run
from efa_diffusers.runs.sampling import sampling_options
from efa_diffusers.runs.settings import SamplingSettings
from examples.benchmarks.full_size import full_size_pipeline
from tests.efa.meta_memory import peak_bytes, weight_bytes
from tests.efa.scripted import Scripted
from tests.efa.tiny import DOCTOR

GIB = 2**30
SD21 = {
    "sample_size": 96,
    "cross_attention_dim": 1024,
    "attention_head_dim": (5, 10, 20, 20),
    "use_linear_projection": True,
}
OTHER_USERS = 0.75 * GIB  # the driver's context and a desktop
STEERING_NETWORKS, SCORING_NETWORKS = 1 * GIB, 2 * GIB


def meta_pipeline(family):
    pipe = full_size_pipeline("sdxl" if family == "sdxl" else "sd15", torch.float16, "meta")
    if family == "sd21":
        with torch.device("meta"):
            pipe.unet = UNet2DConditionModel(**SD21).half()
    # The scheduler reads its timesteps, so they stay real.
    set_timesteps = pipe.scheduler.set_timesteps
    pipe.scheduler.set_timesteps = lambda steps, device=None: set_timesteps(steps)
    return pipe


@pytest.mark.parametrize(("family", "gigabytes"), [("sd15", 12), ("sd21", 12), ("sdxl", 16)])
def test_the_defaults_fit_a_common_card(family, gigabytes, monkeypatch):
    pipe = meta_pipeline(family)
    # SD 2.1's larger text encoder, and SD 1.5's safety checker, which these pipelines lack.
    weights = weight_bytes(pipe) + {"sd15": 0.6, "sd21": 0.45, "sdxl": 0}[family] * GIB
    options, sizes = sampling_options(pipe, SamplingSettings(), 1), []

    def work(batch):
        sizes.append(len(batch))
        texts = {"prompt_embeds": (77, pipe.unet.config.cross_attention_dim), "pooled_prompt_embeds": (1280,)}
        texts = {
            sign + name: torch.empty(len(batch), *shape, dtype=torch.float16, device="meta")
            for name, shape in list(texts.items())[: 2 if family == "sdxl" else 1]
            for sign in ("", "negative_")
        }
        pipe(**texts, **options, output_type="pt")

    for loaded in (0, SCORING_NETWORKS):  # generating, and evaluating
        free = gigabytes * 10**9 - OTHER_USERS - weights - loaded
        monkeypatch.setattr(memory, "free_bytes", lambda _, free=free: free)
        batcher = memory.Batcher(pipe, options)
        peak = peak_bytes(lambda batcher=batcher: list(batcher.run(range(batcher.size), work)))
        assert 0.25 * GIB < peak < free - STEERING_NETWORKS
    assert min(sizes) > 1 and not pipe.vae.use_slicing


def with_room_for(pipe, images):
    def run_out(_, inputs):
        if len(inputs[0]) > 2 * images:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    return pipe.unet.register_forward_pre_hook(run_out)


def test_a_batch_that_does_not_fit_is_halved_and_one_image_is_explained(fair, tmp_path, caplog):
    def generate(out):
        generate_run(fair, [DOCTOR], out, SamplingSettings(), images=6, steps=2, efa_scale=1, efa_check=False)
        return [Image.open(file).tobytes() for file in sorted(out.glob("*.png"))]

    with with_room_for(fair, 0), pytest.raises(UserError, match=r"ran out of memory.*one image.*--width"):
        generate(tmp_path / "small")
    with with_room_for(fair, 3):
        halved = generate(tmp_path / "small")
    assert "Going on with 3" in caplog.text
    whole = generate(tmp_path / "large")
    assert len(halved) == 6 and max(abs(a - b) for a, b in zip(b"".join(halved), b"".join(whole), strict=True)) <= 1


def test_another_batch_size_keeps_the_finished_work_and_no_mask_is_empty(fair, tmp_path):
    (tmp_path / "prompts.txt").write_text(DOCTOR)
    sizes = {"images": 6, "steps": 2, "late_word_step": 1, "preservation_images": 3}
    settings, rows = EvaluationSettings(suite=str(tmp_path / "prompts.txt"), metrics=(), **sizes), []
    with with_room_for(fair, 2):
        first = evaluate(fair, tmp_path, settings, perception=Scripted().perception)
    with host_of(fair).counting(rows.append):
        assert evaluate(fair, tmp_path, replace(settings, batch_size=5), perception=Scripted().perception) == first
    assert not rows
    masks = [Image.open(file) for file in tmp_path.rglob("*-mask-*")]
    assert len(masks) == 6 and all(mask.getbbox() for mask in masks)
