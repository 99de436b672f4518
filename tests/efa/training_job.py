"""The trainer's parts, set up for models that draw nobody."""

import torch
from accelerate import Accelerator

from efa_diffusers.hosts.prediction import Denoiser
from efa_diffusers.perception import Perception
from efa_diffusers.runs.sampling import sampling_options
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


def training_job(pipe, adapter, folder, **options):
    settings = TrainingSettings(**{"batch_size": 4, "images": 8, "sampling_steps": 2} | options)
    pipe.unet.requires_grad_(False)
    return TrainingJob(
        denoiser=Denoiser(pipe, sampling_options(pipe, settings, 1)),
        adapter=adapter,
        perception=ALWAYS_WHITE,
        settings=settings,
        accelerator=Accelerator(cpu=True),
        folder=folder,
    )


def paper_batch(job, rows):
    generator, shape = torch.Generator().manual_seed(0), (rows, *job.denoiser.latent_shape)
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


def paper_loss(job, switch, rows=3):
    return PaperRecipe(job).batch_loss(switch, **paper_batch(job, rows), regularisation=1.0)
