"""What a recipe is given, and what it must provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from accelerate import Accelerator
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..attributes import Choice
from ..hosts.prediction import Denoiser
from ..perception import Perception
from ..runs.caching import Record, make_missing, read_record
from ..steering.batch import ChoiceEncoder, Observer, build_steering
from ..steering.processor import Switch
from .settings import TrainingSettings


@dataclass(kw_only=True)
class TrainingJob:
    denoiser: Denoiser
    adapter: EFAAdapter
    perception: Perception
    settings: TrainingSettings
    accelerator: Accelerator
    folder: Path

    @cached_property
    def _encoder(self) -> ChoiceEncoder:
        return ChoiceEncoder(self.denoiser.pipe, self.adapter.config)

    def steer(self, switch: Switch, choices: Sequence[Choice], observer: Observer | None = None) -> None:
        switch.steering = build_steering(self._encoder, choices, observer=observer)

    def person_masks(self, images: Sequence[Image.Image]) -> Tensor:
        """[images, 1, height, width] on the latent grid: true where any pixel shows a person."""
        masks = self.perception.main_people(images)[:, None].float()
        return adaptive_avg_pool2d(masks, (self.denoiser.latent_shape[1], self.denoiser.latent_shape[2])) > 0

    def build(self, stage: str, batches: int, make: Callable[[int], Record]) -> list[Record]:
        """A stage's batches, from the work folder or else from `make`."""
        paths = [self.folder / stage / f"{index}.safetensors" for index in range(batches)]
        make_missing(paths, make, stage)
        return [read_record(path) for path in paths]


class Recipe(Protocol):
    steps: int
    """Optimiser steps over all rounds."""
    first_timesteps: list[int]
    """Where steering starts in training, and then ever later starts to try. With none, every timestep is steered."""

    def describe(self) -> dict[str, Any]: ...

    def expected_passes(self) -> int: ...

    def steer_harder(self) -> None:
        """Called after a round that steered too little."""

    def gather(self, round_number: int, switch: Switch) -> None:
        """Make the data for a round of training."""

    def loss(self, switch: Switch, regularisation: float) -> Tensor:
        """The loss of a batch drawn with torch's global generator. The switch must stay as it is until backward."""


ROUNDS = 3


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
