"""Stable Diffusion 1.x, 2.x and XL: a UNet with cross-attention, and guidance in one batch."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Any

import diffusers
import torch
from accelerate.utils import align_module_device
from diffusers.models.attention_processor import Attention
from torch import Tensor, nn

from .._shared.errors import UserError
from ..planning.call import Call
from .base import Host, Layer


class StableDiffusionHost(Host):
    denoiser_name, denoiser_class = "unet", diffusers.UNet2DConditionModel
    # Every one of these puts the conditional rows last in the UNet's batch. InstructPix2Pix, for one, does not.
    pipelines = re.compile(
        r"(StableDiffusion(XL)?(ControlNet(Union)?)?(PAG)?|LatentConsistencyModel)(Img2Img|Inpaint)?Pipeline"
    )

    @classmethod
    def is_checkpoint(cls, keys: Collection[str]) -> bool:
        return any(".input_blocks." in key for key in keys)

    @classmethod
    def class_for(cls, stock_class: type, parts: Collection[str]) -> type:
        # The other family's class would load, then fail obscurely.
        name, is_xl = stock_class.__name__, any(part == "text_encoder_2" or ".label_emb." in part for part in parts)
        if ("XL" in name) == is_xl or not cls.pipelines.fullmatch(name):
            return stock_class
        prefix = "StableDiffusionXL" if is_xl else "StableDiffusion"
        counterpart = re.sub("^(StableDiffusion(XL)?|LatentConsistencyModel)", prefix, name)
        if not hasattr(diffusers, counterpart):
            raise UserError(f"{name} cannot run this model, and diffusers has no {counterpart}.")
        return getattr(diffusers, counterpart)

    @property
    def default_size(self) -> int:
        return self.denoiser.config.sample_size * self.pipe.vae_scale_factor

    def fingerprint(self) -> str:
        # Signs survive any change of precision, and convolutions escape quantisation and the usual LoRA.
        digest = hashlib.sha256()
        for name, module in sorted(self.plain_denoiser.named_modules(), key=lambda item: item[0]):
            if name.endswith(("conv_in", "conv1", "conv_out")):
                module = getattr(module, "base_layer", module)
                with align_module_device(module):
                    digest.update(torch.signbit(module.weight[:8].float()).cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def tokenizers(self) -> list[Any]:
        both = (self.pipe.tokenizer, getattr(self.pipe, "tokenizer_2", None))
        return [tokenizer for tokenizer in both if tokenizer is not None]  # the SDXL refiner has only the second

    @torch.no_grad()
    def encode(self, prompt: str | None, second: str | None = None, **options: Any) -> dict[str, Tensor]:
        device, unconditional = self.pipe._execution_device, prompt is None
        with torch.autocast(device.type, enabled=False):
            parts = self.pipe.encode_prompt(
                prompt=prompt or "",
                device=device,
                num_images_per_prompt=1,
                do_classifier_free_guidance=unconditional,
                **({"prompt_2": second} if second else {}),
                **options,
            )
        return dict(zip(("tokens", "pooled"), parts[int(unconditional) :: 2], strict=False))

    def encoding_options(self, call: Call) -> dict[str, Any]:
        return {"lora_scale": (call["cross_attention_kwargs"] or {}).get("scale"), "clip_skip": call["clip_skip"]}

    def conditional_copies(self, call: Call) -> int:
        # PAG runs the conditional batch twice. Both are steered, so that their difference stays PAG's own.
        return 2 if (call["pag_scale"] or 0) > 0 and self.pipe.pag_applied_layers else 1

    def attention_layers(self) -> dict[str, Layer]:
        return {
            name: Layer(name=name, channels=attn.query_dim, heads=attn.heads, text_channels=attn.cross_attention_dim)
            for name, attn in self.plain_denoiser.named_modules()
            if isinstance(attn, Attention) and name.endswith(".attn2") and attn.is_cross_attention
        }

    def choose_layers(self, blocks: Sequence[str] = ()) -> tuple[Layer, ...]:
        """By default, those of the lowest-resolution up block that has cross-attention."""
        layers = self.attention_layers()
        available = list(dict.fromkeys(name.split(".attentions.")[0] for name in layers))
        blocks = blocks or [block for block in available if block.startswith("up_blocks.")][:1]
        if not blocks or not all(any(f"{name}.".startswith(f"{block}.") for name in layers) for block in blocks):
            raise UserError(f"Not all of {list(blocks)} have cross-attention. These blocks do: {', '.join(available)}.")
        return tuple(layer for name, layer in layers.items() if any(f"{name}.".startswith(f"{b}.") for b in blocks))

    def grid_module(self, layer: Layer) -> nn.Module:
        return self.plain_denoiser.get_submodule(layer.name.split(".transformer_blocks.")[0])
