"""Stable Diffusion 1.x, 2.x and XL: a UNet with cross-attention, and guidance in one batch."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import diffusers
import torch
from torch import Tensor, nn

from .._shared.errors import UserError
from ..planning.call import Call
from .base import Grid, Host, Inputs
from .layers import Layer
from .text import Text

_TEXT_TO_IMAGE = (diffusers.StableDiffusionPipeline, diffusers.StableDiffusionXLPipeline)


class StableDiffusionHost(Host):
    family, default_pipeline = "Stable Diffusion", "StableDiffusionPipeline"
    # Every one of these puts the conditional rows last in the UNet's batch. InstructPix2Pix, for one, does not.
    pipelines = re.compile(
        r"(StableDiffusion(XL)?(ControlNet(Union)?)?(PAG)?|LatentConsistencyModel)(Img2Img|Inpaint)?Pipeline"
    )
    denoiser_name, denoiser_class, checkpoint_marker = "unet", "UNet2DConditionModel", ".input_blocks."
    identifying, half_precision = r"(conv_in|conv1|conv_out)\.weight", torch.float16
    latents_input, unbatched, lora_keyword = "sample", ("cross_attention_kwargs",), "cross_attention_kwargs"
    needed_encoders = ("text_encoder_2", "tokenizer_2")  # the refiner has no others
    steerable = r".*\.attn2"

    @classmethod
    def class_for(cls, stock_class: type, parts: Collection[str], model_class: str | None) -> type:
        # The other family's class would load, then fail obscurely.
        stock_class = super().class_for(stock_class, parts, None)
        if model_class == "StableDiffusionXLImg2ImgPipeline" and stock_class in _TEXT_TO_IMAGE:
            return getattr(diffusers, model_class)  # the refiner, which has no first text encoder
        name, is_xl = stock_class.__name__, any(part == "text_encoder_2" or ".label_emb." in part for part in parts)
        if ("XL" in name) == is_xl or not cls.pipelines.fullmatch(name):
            return stock_class
        prefix = "StableDiffusionXL" if is_xl else "StableDiffusion"
        counterpart = re.sub("^(StableDiffusion(XL)?|LatentConsistencyModel)", prefix, name)
        if not hasattr(diffusers, counterpart):
            raise UserError(f"{name} cannot run this model, and diffusers has no {counterpart}.")
        return getattr(diffusers, counterpart)

    def encode(
        self, prompt: str | None, second: str | None = None, third: str | None = None, **options: Any
    ) -> dict[str, Tensor]:
        unconditional = prompt is None  # SDXL's is zeros, not the empty prompt
        parts = self._encode_prompt(
            prompt=prompt or "", prompt_2=second, do_classifier_free_guidance=unconditional, **options
        )
        return dict(zip(("tokens", "pooled"), parts[int(unconditional) :: 2], strict=False))

    def conditional_copies(self, call: Call) -> int:
        # PAG runs the conditional batch twice. Both are steered, so that their difference stays PAG's own.
        return 2 if (call["pag_scale"] or 0) > 0 and self.pipe.pag_applied_layers else 1

    def _reword(self, inputs: Inputs, row: int, text: Text) -> None:
        super()._reword(inputs, row, text)
        if "pooled" in text:
            inputs["added_cond_kwargs"]["text_embeds"][row] = text["pooled"][0]

    def _skipped(self, steps: int, strength: float) -> int:
        return steps - int(steps * strength)

    def _for_decoder(self, latents: Tensor, grid: Grid | None) -> Tensor:
        config, latents = self.pipe.vae.config, super()._for_decoder(latents, grid)
        if not (config.get("latents_mean") and config.get("latents_std")):
            return latents
        mean, std = latents.new_tensor([config.latents_mean, config.latents_std]).view(2, -1, 1, 1)
        return latents * std + mean

    def attention_layers(self) -> dict[str, Layer]:
        return {name: layer for name, layer in super().attention_layers().items() if not layer.joint}

    def _default_blocks(self, blocks: Sequence[str]) -> Sequence[str]:
        """The lowest-resolution up block that has cross-attention."""
        return [block for block in blocks if block.startswith("up_blocks.")][:1]

    def token_grid(self, inputs: Inputs) -> None:
        return None

    def grid_module(self, layer: Layer) -> nn.Module:
        return self.plain_denoiser.get_submodule(layer.name.split(".transformer_blocks.")[0])
