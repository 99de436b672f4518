"""All that differs between model families. A new family is one `Host` subclass, listed here."""

from typing import Any

from .._shared.errors import UserError
from .base import Host, Layer, take_rows
from .stable_diffusion import StableDiffusionHost

__all__ = [
    "BESIDE_MODEL",
    "HOSTS",
    "SUPPORTED",
    "Host",
    "Layer",
    "host_for_class",
    "host_for_index",
    "host_of",
    "take_rows",
]

BESIDE_MODEL = "efa"
"""The folder in a model's own that holds its adapters, judge and segmenter."""
SUPPORTED = "EFA supports Stable Diffusion 1.x, 2.x and XL. Flux and SD3 use joint attention, which has no fixed Vₐ."
HOSTS: tuple[type[Host], ...] = (StableDiffusionHost,)


def host_of(pipe: Any) -> Host:
    for host in HOSTS:
        if host.runs(pipe):
            return host(pipe)
    raise UserError(f"Cannot steer a {type(pipe).__name__}. {SUPPORTED}")


def host_for_class(stock_class: type) -> type[Host]:
    """A subclass that brings no `__call__` of its own counts as its parent."""
    caller = next((base for base in stock_class.__mro__ if "__call__" in vars(base)), stock_class)
    for host in HOSTS:
        if host.pipelines.fullmatch(caller.__name__) and caller.__module__.startswith("diffusers."):
            return host
    raise UserError(
        f"EFA cannot steer {stock_class.__name__}. It works with the text-to-image, img2img, inpainting, "
        f"ControlNet, PAG and LCM pipelines. {SUPPORTED}"
    )


def host_for_index(index: dict[str, Any], model: str) -> type[Host]:
    """From a model's `model_index.json`, before any weights are loaded."""
    for host in HOSTS:
        if host.denoiser_name in index:
            return host
    raise UserError(f"{model} is a {index.get('_class_name')}. {SUPPORTED}")
