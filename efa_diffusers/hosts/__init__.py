"""All that differs between model families. A new family is one `Host` subclass, listed here."""

from collections.abc import Collection
from typing import Any

from .._shared.errors import UserError
from .base import DEFAULTS_KEY, Grid, Host, Inputs, take_rows
from .flux import FluxHost
from .flux2 import Flux2Host
from .layers import Layer
from .pixart import PixArtHost
from .qwen_image import QwenImageHost
from .sana import SanaHost
from .sd3 import SD3Host
from .stable_diffusion import StableDiffusionHost
from .text import Text
from .z_image import ZImageHost

__all__ = [
    "BESIDE_MODEL",
    "DEFAULTS_KEY",
    "HOSTS",
    "SUPPORTED",
    "Grid",
    "Host",
    "Inputs",
    "Layer",
    "Text",
    "host_for_checkpoint",
    "host_for_class",
    "host_for_index",
    "host_of",
    "take_rows",
]

BESIDE_MODEL = "efa"
"""The folder in a model's own that holds its adapters, judge and segmenter."""
# Flux2's single files also have Flux's marker, so it comes first.
HOSTS: tuple[type[Host], ...] = (
    StableDiffusionHost,
    SD3Host,
    Flux2Host,
    FluxHost,
    PixArtHost,
    SanaHost,
    QwenImageHost,
    ZImageHost,
)
SUPPORTED = f"EFA supports these families: {', '.join(host.family for host in HOSTS)}."


def _refuse_modular(kind: type) -> None:
    if any(base.__name__ == "ModularPipeline" for base in kind.__mro__):
        raise UserError(
            f"EFA cannot steer {kind.__name__}: a modular pipeline has no stock call to repeat. "
            "Load the same model with FairDiffusionPipeline.from_pretrained, which also takes loaded components."
        )


def host_of(pipe: Any) -> Host:
    _refuse_modular(pipe.__class__)
    for host in HOSTS:
        if host.runs(pipe):
            return host(pipe)
    raise UserError(f"Cannot steer a {type(pipe).__name__}. {SUPPORTED}")


def host_for_class(stock_class: type) -> type[Host]:
    _refuse_modular(stock_class)
    for host in HOSTS:
        if host.steers(stock_class):
            return host
    raise UserError(
        f"EFA cannot steer {stock_class.__name__}. {SUPPORTED} It takes their text-to-image pipelines, img2img and "
        "inpainting for SD3 and Flux, and for Stable Diffusion and SDXL those, ControlNet, PAG and LCM."
    )


def host_for_index(index: dict[str, Any], model: str) -> type[Host]:
    """From a model's `model_index.json`, before any weights are loaded."""
    for host in HOSTS:
        entry = index.get(host.denoiser_name)
        if entry and (host.denoiser_class in entry or host.pipelines.fullmatch(str(index.get("_class_name")))):
            return host
    raise UserError(f"{model} is a {index.get('_class_name')}. {SUPPORTED}")


def host_for_checkpoint(keys: Collection[str]) -> type[Host] | None:
    """From the names of a single file's tensors."""
    return next((h for h in HOSTS if h.checkpoint_marker and any(h.checkpoint_marker in key for key in keys)), None)
