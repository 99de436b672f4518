"""What EFA needs to know about a UNet: its cross-attention layers, and which checkpoint it is."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from accelerate.utils import align_module_device
from diffusers import UNet2DConditionModel
from diffusers.models.attention_processor import Attention
from pydantic import BaseModel, ConfigDict, Field

from ._shared.errors import UserError

SUPPORTED = "EFA supports Stable Diffusion 1.x, 2.x and XL. Flux and SD3 use joint attention, which has no fixed Vₐ."


class Layer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    channels: int = Field(gt=0, le=16384)
    heads: int = Field(gt=0, le=256)
    text_channels: int = Field(gt=0)


def plain_unet(unet: Any) -> UNet2DConditionModel:
    """The UNet itself, also from inside `torch.compile`'s wrapper."""
    unet = getattr(unet, "_orig_mod", unet)
    if not isinstance(unet, UNet2DConditionModel):
        raise UserError(f"Cannot steer a {type(unet).__name__}. {SUPPORTED}")
    return unet


def cross_attention_layers(unet: Any) -> dict[str, Layer]:
    return {
        name: Layer(name=name, channels=module.query_dim, heads=module.heads, text_channels=module.cross_attention_dim)
        for name, module in plain_unet(unet).named_modules()
        if isinstance(module, Attention) and name.endswith(".attn2") and module.is_cross_attention
    }


def choose_layers(unet: Any, blocks: Sequence[str] = ()) -> tuple[Layer, ...]:
    """The layers inside `blocks`, or else those of the lowest-resolution up block that has cross-attention."""
    layers = cross_attention_layers(unet)
    available = list(dict.fromkeys(name.split(".attentions.")[0] for name in layers))
    blocks = blocks or [block for block in available if block.startswith("up_blocks.")][:1]
    if not blocks or not all(any(f"{name}.".startswith(f"{block}.") for name in layers) for block in blocks):
        raise UserError(f"Not all of {list(blocks)} have cross-attention. These blocks do: {', '.join(available)}.")
    return tuple(layer for name, layer in layers.items() if any(f"{name}.".startswith(f"{block}.") for block in blocks))


def fingerprint(unet: Any) -> str:
    """The checkpoint's identity, from the signs of some convolution weights.

    Signs survive any change of precision, and convolutions escape quantisation and the usual LoRA.
    """
    digest = hashlib.sha256()
    for name, module in sorted(plain_unet(unet).named_modules(), key=lambda item: item[0]):
        if name.endswith(("conv_in", "conv1", "conv_out")):
            module = getattr(module, "base_layer", module)
            with align_module_device(module):
                digest.update(torch.signbit(module.weight[:8].float()).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
