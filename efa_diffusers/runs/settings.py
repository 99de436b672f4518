"""The settings that every long job has. They are also the commands' flags, so nothing here imports torch."""

from dataclasses import dataclass, fields

from .._shared.errors import UserError

MAX_IMAGES = 1_000_000
"""In a run of `efa generate`, and for each method of an evaluation."""


@dataclass(frozen=True, kw_only=True)
class SamplingSettings:
    guidance_scale: float | None = None
    """By default, the pipeline's own."""
    size: int | None = None
    """The images' height and width. By default, the model's own."""
    batch_size: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        for name in (item.name for item in fields(self)):
            value = getattr(self, name)
            if type(value) in (int, float) and not (
                value >= 0 if name == "seed" or type(value) is float else value > 0
            ):
                raise UserError(f"{name} cannot be {value}.")
        if self.size and self.size % 8:
            raise UserError(f"size must be a multiple of 8, not {self.size}.")
