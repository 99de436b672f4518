"""Qwen-Image: packed latents, prompts of any length, and a video autoencoder."""

import re
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from .base import Grid, Inputs
from .packed import PackedHost, unpack


class QwenImageHost(PackedHost):
    family, default_pipeline, pipelines = "Qwen-Image", "QwenImagePipeline", re.compile("QwenImagePipeline")
    denoiser_class, guidance_keyword = "QwenImageTransformer2DModel", "true_cfg_scale"
    text_inputs: ClassVar = {"tokens": "encoder_hidden_states", "mask": "encoder_hidden_states_mask"}

    def encode(self, *prompts: str | None, **options: Any) -> dict[str, Tensor]:  # type: ignore[override]
        tokens = super().encode(*prompts, **options)["tokens"]
        return {"tokens": tokens, "mask": torch.ones_like(tokens[..., 0], dtype=torch.long)}  # one prompt is not padded

    def token_grid(self, inputs: Inputs) -> Grid:
        _, height, width = inputs["img_shapes"][0][0]
        return height, width

    def _for_decoder(self, latents: Tensor, grid: Grid | None) -> Tensor:
        config = self.pipe.vae.config
        mean, std = latents.new_tensor([config.latents_mean, config.latents_std]).view(2, -1, 1, 1)
        return (unpack(latents, grid) * std + mean)[:, :, None]

    def as_pictures(self, pixels: Tensor) -> list[Image.Image]:
        return super().as_pictures(pixels[:, :, 0])
