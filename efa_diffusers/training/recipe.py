"""What a recipe is given, and what it must provide."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..attributes import Choice
from ..hosts import host_of
from ..perception import Perception
from ..runs.batches import finish_missing
from ..runs.caching import Record, write_record
from ..runs.memory import Batcher
from ..steering.batch import ChoiceEncoder, Observer, build_steering
from ..steering.processor import Switch
from .denoiser import Denoiser
from .memory import StepBatcher
from .samplers import Sampling, sampling
from .settings import TrainingSettings

ROUNDS = 3
_STARTS = (3, 4, 5, 6)
"""Where steering may start, as steps of the model's own schedule of 20, counted from 0. Training uses the first.

The noisiest steps decide the layout. A word there moves all of it, and even a changed face draws the background that
the model ties to such a face. Fixed shares of signal would not do: schedules begin anywhere from 0 to 0.5%.
"""


@dataclass(kw_only=True)
class TrainingJob:
    pipe: Any
    adapter: EFAAdapter
    perception: Perception
    settings: TrainingSettings
    accelerator: Accelerator
    folder: Path

    @cached_property
    def usual(self) -> Sampling:
        return sampling(self.pipe, self.settings, 20)

    @cached_property
    def denoiser(self) -> Denoiser:
        return Denoiser(self.usual.pipe, self.usual.options)

    @cached_property
    def starts(self) -> list[float]:
        """As shares of signal."""
        shares = self.usual.signal_shares()
        return [float(f"{shares[step * len(shares) // 20]:.3g}") for step in _STARTS]

    @property
    def examples_a_step(self) -> int:
        return self.settings.examples_per_step * self.accelerator.num_processes

    @cached_property
    def step_batcher(self) -> StepBatcher:
        return StepBatcher(self.pipe, self.usual.options, self.settings.batch_size)

    @cached_property
    def _image_batcher(self) -> Batcher:
        return Batcher(self.pipe, self.usual.options, self.settings.batch_size)

    @cached_property
    def _encoder(self) -> ChoiceEncoder:
        return ChoiceEncoder(
            self.pipe, self.adapter.config, **host_of(self.pipe).encoding_options(self.usual.call([""]))
        )

    def steer(self, switch: Switch, choices: Sequence[Choice], observer: Observer | None = None) -> None:
        switch.steering = build_steering(self._encoder, choices, observer=observer)

    def file(self, stage: str, image: int) -> Path:
        return self.folder / stage / f"{image}.safetensors"

    def build(self, stage: str, runs: Iterable[Iterable[int]], make: Callable[[Sequence[int]], list[Record]]) -> None:
        """Write each image's `file`, unless it is there. `make` gets batches of images from one of the runs."""

        def is_done(image: int) -> bool:
            return self.file(stage, image).exists()

        def work(images: Sequence[int]) -> None:
            for image, record in zip(images, make(images), strict=True):
                if not is_done(image):
                    write_record(self.file(stage, image), record)

        finish_missing(self._image_batcher, runs, is_done, work, stage)

    def in_parts[T](self, examples: Sequence[T], losses: Callable[[Sequence[T]], Iterable[Tensor]]) -> Iterator[Tensor]:
        """Parts that fit the card, and add up to the mean loss of all the examples."""
        for part in batched(examples, self.step_batcher.size, strict=False):
            for loss in losses(part):
                yield loss * (len(part) / len(examples))


class Recipe(Protocol):
    steps: int
    """Optimiser steps over all rounds."""
    starts: list[float]
    """The share of signal at which steering starts in training, and then ever later ones to try. It may be empty."""

    def describe(self) -> dict[str, Any]: ...

    def expected_passes(self) -> int: ...

    def gather(self, round_number: int) -> float | None:
        """Make the data for a round. If that shows how well the adapter steers so far, return its share of hits."""

    def losses(self, switch: Switch, regularisation: float) -> Iterator[Tensor]:
        """A step's loss in parts, drawn with torch's global generator. Each needs its backward pass at once."""


def attention_outside(attention: Sequence[Tensor], masks: Tensor | None) -> Tensor:
    """The mean attention to the attribute's tokens outside the masks, or everywhere, over the observed layers."""
    masses = [layer.sum(-1) for layer in attention]
    if masks is not None:
        masses = [mass * (adaptive_avg_pool2d(masks.float(), (mass.shape[2], mass.shape[3])) == 0) for mass in masses]
    return torch.stack([mass.mean() for mass in masses]).mean()


def require_people(found: int, asked: int) -> None:
    if found < max(1, asked / 4):
        raise UserError(
            f"The segmenter found a person in only {found} of {asked} training images. "
            "Check that the model draws people at this size, or try another --detector."
        )
