"""A frozen pipeline's UNet as a function of latents, timesteps and prompts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from diffusers import DDIMScheduler
from torch import Tensor

from .._shared.errors import UserError
from .stable_diffusion import StableDiffusionHost

UNCONDITIONAL = ""


class Denoiser:
    """Hides what differs between SD and SDXL, and between ε- and v-prediction. Each prompt is encoded once."""

    def __init__(self, pipe: Any, options: Mapping[str, Any]) -> None:
        self.pipe, self.device, self.size = pipe, pipe._execution_device, options["height"]
        self.host = StableDiffusionHost(pipe)
        self.guidance = max(1.0, options["guidance_scale"])
        side = self.size // pipe.vae_scale_factor
        self.latent_shape = (pipe.unet.config.in_channels, side, side)
        scheduler = DDIMScheduler.from_config(pipe.scheduler.config)
        self._prediction = scheduler.config.prediction_type
        if (
            self._prediction not in ("epsilon", "v_prediction")
            or self.latent_shape[0] != pipe.vae.config.latent_channels
        ):
            raise UserError("Training needs a text-to-image model (not an inpainting one) that predicts ε or v.")
        self._alphas_cumprod = scheduler.alphas_cumprod.to(self.device)
        self.timestep_count = len(self._alphas_cumprod)
        self._encoded: dict[str, list[Tensor]] = {}

    def signal_and_noise(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """α and σ in x = α·x₀ + σ·ε."""
        alphas_cumprod = self._alphas_cumprod[timesteps].view(-1, 1, 1, 1)
        return alphas_cumprod.sqrt(), (1 - alphas_cumprod).sqrt()

    def noisiest_timestep_with(self, signal_share: float) -> int:
        return int((self._alphas_cumprod >= signal_share).sum()) - 1

    def clean_coefficients(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """a and b in x₀ = a·x − b·prediction."""
        signal, noise = self.signal_and_noise(timesteps)
        return (signal, noise) if self._prediction == "v_prediction" else (1 / signal, noise / signal)

    def noise_from(self, prediction: Tensor, latents: Tensor, timesteps: Tensor) -> Tensor:
        signal, noise = self.signal_and_noise(timesteps)
        return signal * prediction + noise * latents if self._prediction == "v_prediction" else prediction

    def __call__(self, latents: Tensor, timesteps: Tensor, prompts: Sequence[str]) -> Tensor:
        text, *pooled = (torch.stack(parts).to(self.device) for parts in zip(*self._encode(prompts), strict=True))
        extra = None
        if pooled:
            sizes = text.new_tensor([self.size, self.size, 0, 0, self.size, self.size]).expand(len(text), -1)
            extra = {"text_embeds": pooled[0], "time_ids": sizes}
        return self.pipe.unet(latents.to(text.dtype), timesteps, text, added_cond_kwargs=extra).sample.float()

    def _encode(self, prompts: Sequence[str]) -> list[list[Tensor]]:
        # One at a time, so that an embedding does not depend on its batch, and a resumed run gets the same.
        for prompt in set(prompts) - self._encoded.keys():
            self._encoded[prompt] = [part[0].cpu() for part in self.host.encode(prompt or None).values()]
        return [self._encoded[prompt] for prompt in prompts]
