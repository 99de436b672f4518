"""The settings that every long job has. They are also the commands' flags, so nothing here imports torch."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import MultipleOf

from .._shared.settings import Amount, CheckedSettings, Count, Index

MAX_IMAGES = 1_000_000
"""In a run of `efa generate`, and for each method of an evaluation."""


@dataclass(frozen=True, kw_only=True)
class SamplingSettings(CheckedSettings):
    guidance_scale: Amount | None = None
    """By default, the pipeline's own."""
    size: Annotated[Count, MultipleOf(8)] | None = None
    """The images' height and width. By default, the model's own."""
    batch_size: Count = 16
    seed: Index = 0
