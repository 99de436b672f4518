"""A step of the paper's recipe beside a direct transcription of it, on full-size SD 1.5 with random weights.

    python examples/benchmarks/efa_training_speed.py [--device cuda --dtype float16 --rows 16 --repeats 5]

The transcription encodes the images and the prompts in every step and makes two whole UNet passes.
"""

import statistics
import time
from pathlib import Path
from typing import Literal

import torch
import tyro
from accelerate import Accelerator
from full_size import full_size_pipeline
from operations import flops_and_peak_bytes

from efa_diffusers import EFAAdapter
from efa_diffusers.attributes import RACE
from efa_diffusers.steering.processor import install
from efa_diffusers.training.paper import PaperRecipe
from efa_diffusers.training.recipe import TrainingJob, attention_outside
from efa_diffusers.training.settings import TrainingSettings


def main(
    device: str = "cpu",
    dtype: Literal["float32", "float16", "bfloat16"] = "float32",
    size: int = 512,
    rows: int = 1,
    repeats: int = 1,
) -> None:
    pipe, settings = full_size_pipeline("sd15", getattr(torch, dtype), device), TrainingSettings(size=size)
    adapter = EFAAdapter.for_pipeline(pipe, [RACE]).to(device).train()
    for predictor in adapter.predictors:
        torch.nn.init.normal_(predictor.weight, std=0.1)
    job = TrainingJob(
        pipe=pipe, adapter=adapter, perception=None, settings=settings, accelerator=Accelerator(), folder=Path()
    )
    recipe = PaperRecipe(job)
    images = torch.rand(rows, 3, size, size, device=device, dtype=pipe.unet.dtype)

    def encode_images() -> torch.Tensor:
        return pipe.vae.encode(images).latent_dist.mean.float() * pipe.vae.config.scaling_factor

    clean = encode_images()
    noise, timesteps = torch.randn_like(clean), torch.full((rows,), 500, device=device)
    masks = (torch.arange(size // 8, device=device) < size // 16).expand(rows, 1, size // 8, -1)
    choices, own, other = [{"race": "black"}] * rows, ["a black person"] * rows, ["a white person"] * rows

    def direct() -> None:
        noisy = pipe.scheduler.add_noise(encode_images(), noise, timesteps).to(pipe.unet.dtype)

        def whole_pass(prompts: list[str]) -> tuple[torch.Tensor, list[torch.Tensor]]:
            attention = []
            job.steer(switch, choices, lambda _, layer: attention.append(layer))
            return pipe.unet(noisy, timesteps, pipe.encode_prompt(prompts, device, 1, False)[0]).sample, attention

        own_attention, (prediction, attention) = whole_pass(own)[1], whole_pass(other)
        loss = (masks * (noise - prediction).square()).mean()
        loss = loss + settings.outside_attention_weight * attention_outside(attention, masks)
        (loss + settings.same_attribute_weight * attention_outside(own_attention, None)).backward()

    def ours() -> None:
        batch = {"clean": clean, "masks": masks, "noise": noise, "timesteps": timesteps, "choices": choices}
        for part in recipe.batch_losses(
            switch, **batch, own_prompts=own, counterfactual_prompts=other, regularisation=1
        ):
            part.backward()

    def timed(step) -> tuple[float, torch.Tensor]:
        adapter.zero_grad()
        started = time.perf_counter()
        step()
        gradient = torch.cat([parameter.grad.flatten() for parameter in adapter.parameters()]).cpu()  # waits for it
        return time.perf_counter() - started, gradient

    weights = sum(p.nbytes for model in (pipe.unet, pipe.vae, pipe.text_encoder) for p in model.parameters())
    seconds, gradients = [], []
    with install(pipe, adapter) as switch:
        for step in (direct, ours):
            peak = weights + flops_and_peak_bytes(step, device)[1]
            times, results = zip(*(timed(step) for _ in range(repeats)), strict=True)
            seconds.append(statistics.median(times))
            gradients.append(results[0])
            print(f"{step.__name__}: {seconds[-1]:.3f} s, peak {peak / 2**30:.2f} GiB")
    difference = (gradients[0] - gradients[1]).norm() / gradients[0].norm()
    print(f"{seconds[0] / seconds[1]:.2f}× faster; the gradients' relative difference is {difference:.1e}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
