"""The settings that every long job has. They are also the commands' flags, so nothing here imports torch."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import MultipleOf

from .._shared.settings import Amount, CheckedSettings, Count, Index

MAX_IMAGES = 1_000_000
"""In a run of `efa generate`, and for each method of an evaluation."""

Side = Annotated[Count, MultipleOf(8)]


@dataclass(frozen=True, kw_only=True)
class SamplingSettings(CheckedSettings):
    guidance_scale: Amount | None = None
    """By default, the pipeline's own."""
    true_cfg_scale: Amount | None = None
    """For Flux and Qwen-Image, the guidance that follows the negative prompt. By default, the pipeline's own."""
    negative_prompt: str | None = None
    size: Side | None = None
    """The images' width and height, where those are not given. By default, the model's own."""
    width: Side | None = None
    height: Side | None = None
    batch_size: Count | None = None
    """The most images to make at once. By default, as many as the card has room for, up to 16."""
    seed: Index = 0
