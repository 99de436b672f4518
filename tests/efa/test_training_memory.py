"""Training fits common cards, and survives the batches that do not."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

import pytest
import torch
from transformers import CLIPTextConfig, CLIPTextModel

from efa_diffusers import EFAAdapter, UserError
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.runs import memory
from efa_diffusers.steering.processor import install
from efa_diffusers.training import lessons, train
from efa_diffusers.training.distill import Distillation
from tests.efa.meta_memory import peak_bytes, weight_bytes
from tests.efa.test_memory import GIB, OTHER_USERS, STEERING_NETWORKS, meta_pipeline
from tests.efa.test_training import BRIEF
from tests.efa.training_job import backward, training_job

SHORT = replace(BRIEF, steps=3, examples_per_step=4, validation_images=4, save_failed=True)


@pytest.mark.parametrize(("family", "gigabytes"), [("sd15", 12), ("sd21", 12), ("sdxl", 16)])
def test_a_step_with_the_defaults_fits_a_common_card(family, gigabytes, tmp_path, monkeypatch):
    def blank_lessons(job, _sampling, subjects):
        latents, mask = torch.zeros(1, *job.denoiser.latents.shape), torch.ones(job.denoiser.grid, dtype=torch.bool)
        tensors = {"latents": latents, "goals": latents.clone(), "timesteps": torch.ones(1), "gains": torch.ones(1)}
        return [(tensors | {"mask": mask}, {"found": True, "usable": True, "steps": 1})] * len(subjects)

    pipe, cpu = meta_pipeline(family), torch.Tensor.cpu
    if family == "sd21":
        with torch.device("meta"):
            sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "num_attention_heads": 16}
            pipe.text_encoder = CLIPTextModel(CLIPTextConfig(**sizes)).half()
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: torch.zeros(t.shape, dtype=t.dtype) if t.is_meta else cpu(t))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which the meta device lacks
    monkeypatch.setattr(lessons, "repainted", blank_lessons)
    adapter = EFAAdapter.for_pipeline(pipe, [GENDER, RACE, AGE]).to("meta")
    # SD 1.5's safety checker, which this pipeline lacks, and the optimiser's state.
    others = 0.6 * GIB * (family == "sd15") + 3 * sum(p.nbytes for p in adapter.parameters())
    free = gigabytes * 10**9 - OTHER_USERS - STEERING_NETWORKS - weight_bytes(pipe) - others
    monkeypatch.setattr(memory, "free_bytes", lambda _: free)
    recipe = Distillation(training_job(pipe, adapter, tmp_path, images=2, examples_per_step=16))
    recipe.gather(0)
    with install(pipe, adapter.train()) as switch:
        peak = peak_bytes(lambda: backward(islice(recipe.losses(switch, 1.0), 2)))
    assert 0.5 * GIB < peak < free and all(parameter.grad is not None for parameter in adapter.parameters())


def with_room_for(pipe, examples, checkpointed=0):
    def run_out(unet, inputs):
        if torch.is_grad_enabled() and len(inputs[0]) > (checkpointed if unet.is_gradient_checkpointing else examples):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    return pipe.unet.register_forward_pre_hook(run_out)


def test_a_step_is_cut_up_then_checkpointed_then_explained_and_no_work_is_lost(demo, tmp_path, caplog):
    whole = train(demo, [RACE], SHORT, out=tmp_path / "whole")
    with with_room_for(demo, 0), pytest.raises(UserError, match=r"ran out of memory.*Finished work is kept"):
        train(demo, [RACE], SHORT, out=tmp_path / "small")
    assert "Going on with 2" in caplog.text and "gradient checkpointing" in caplog.text
    (work,) = tmp_path.glob("small.work-*")
    assert len(list(work.glob("repainting/*"))) == SHORT.images
    with with_room_for(demo, 0, checkpointed=1):
        small = train(demo, [RACE], replace(SHORT, batch_size=3), out=tmp_path / "small")
    assert not work.exists() and not demo.unet.is_gradient_checkpointing
    # The count covers both runs. It would be half as high again if the lessons had been made twice.
    assert small.config.recipe["denoiser_passes"] < 1.1 * whole.config.recipe["denoiser_passes"]
    assert small.config.validation["psnr"] == pytest.approx(whole.config.validation["psnr"], abs=1)
