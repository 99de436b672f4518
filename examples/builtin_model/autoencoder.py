"""An autoencoder from pictures to 16×16×4 latents."""

import random
from pathlib import Path

import torch
from diffusers import AutoencoderKL
from optimise import optimise
from pictures import Render, any_scene


def train_autoencoder(render: Render, widths: tuple[int, ...], work: Path, *, steps: int, seed: int) -> AutoencoderKL:
    torch.manual_seed(seed)
    autoencoder = AutoencoderKL(
        block_out_channels=widths,
        down_block_types=("DownEncoderBlock2D",) * len(widths),
        up_block_types=("UpDecoderBlock2D",) * len(widths),
        norm_num_groups=4,
        mid_block_add_attention=False,
        sample_size=8 * 2 ** len(widths),
        force_upcast=False,
    )

    def loss_at(step: int) -> torch.Tensor:
        rng = random.Random(f"autoencoder {seed} {step}")
        pictures, masks = render([any_scene(rng) for _ in range(8)])
        posterior = autoencoder.encode(pictures).latent_dist
        # Extra noise teaches the decoder to forgive the denoiser's small errors.
        latents = posterior.sample() + 0.1 * torch.rand(8, 1, 1, 1) * torch.randn_like(posterior.mean)
        error = autoencoder.decode(latents).sample.float() - pictures
        return ((error.abs() + 4 * error.square()) * (1 + masks)).mean() + 2e-6 * posterior.kl().mean()

    optimise(autoencoder, loss_at, steps=steps, rate=4e-3, seed=seed, checkpoint=work / "autoencoder.safetensors")
    rng = random.Random(seed)
    with torch.no_grad():
        latents = autoencoder.encode(render([any_scene(rng) for _ in range(128)])[0]).latent_dist.mean
    autoencoder.register_to_config(scaling_factor=round(1 / latents.square().mean().sqrt().item(), 4))
    return autoencoder.requires_grad_(False).eval()
