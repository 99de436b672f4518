"""The trainer's parts, set up for models that draw nobody."""

import torch
from accelerate import Accelerator

from efa_diffusers import make_fair
from efa_diffusers.hosts import host_of
from efa_diffusers.perception import Perception
from efa_diffusers.training.paper import PaperRecipe
from efa_diffusers.training.recipe import TrainingJob
from efa_diffusers.training.settings import TrainingSettings


def left_half(images):
    masks = torch.zeros(len(images), images[0].height, images[0].width, dtype=torch.bool)
    masks[..., : images[0].width // 2] = True
    return masks


ALWAYS_WHITE = Perception(
    judge=lambda images: {"race": ["white"] * len(images)}, segment=left_half, judge_name="", segmenter_name=""
)


def training_job(pipe, adapter, folder, perception=ALWAYS_WHITE, **options):
    settings = TrainingSettings(**{"examples_per_step": 4, "images": 8, "sampling_steps": 2} | options)
    host_of(pipe).denoiser.requires_grad_(False)
    return TrainingJob(
        pipe=make_fair(pipe),
        adapter=adapter,
        perception=perception,
        settings=settings,
        accelerator=Accelerator(cpu=True),
        folder=folder,
    )


def paper_batch(job, rows):
    generator, shape = torch.Generator().manual_seed(0), (rows, *job.denoiser.latents.shape)
    masks = torch.zeros(rows, 1, *shape[2:], dtype=torch.bool)
    masks[..., : shape[3] // 2] = True
    return {
        "clean": torch.randn(shape, generator=generator),
        "noise": torch.randn(shape, generator=generator),
        "masks": masks,
        "timesteps": torch.randint(1000, (rows,), generator=generator),
        "choices": [{"race": "black"}] * rows,
        "own_prompts": ["a black person"] * rows,
        "counterfactual_prompts": ["a white person"] * rows,
    }


def backward(losses):
    for part in losses:
        part.backward()


def paper_backward(job, switch, rows=3):
    backward(PaperRecipe(job).batch_losses(switch, **paper_batch(job, rows), regularisation=1.0))


def gradients(adapter):
    values = [parameter.grad.clone() for parameter in adapter.parameters()]
    adapter.zero_grad()
    assert all(value.isfinite().all() and value.any() for value in values)
    return values


def suggestible(**others):
    """A judge that sees white people turn black once they are repainted. The batch's first is black throughout."""
    stock = []

    def judge(images):
        if not stock:
            stock.extend(image.tobytes() for image in images)
        changed = [False, *(image.tobytes() not in stock for image in images[1:])]
        races = ["black", *("black" if each else "white" for each in changed[1:])]
        return {"race": races} | {axis: [labels[each] for each in changed] for axis, labels in others.items()}

    return Perception(judge=judge, segment=left_half, judge_name="", segmenter_name="")
