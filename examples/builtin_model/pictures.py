"""Drawn scenes as tensors."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from efa_diffusers._shared import occupations, scenes

OCCUPATIONS = tuple(occupations.PLACE_OF)
VALUES = {"gender": scenes.GENDERS, "race": scenes.SKIN_TONES, "age": scenes.AGES}
Render = Callable[[Sequence[scenes.Scene]], tuple[torch.Tensor, torch.Tensor]]


def someone(rng: random.Random, uniform_axes: Sequence[str]) -> scenes.Person:
    """A person with their occupation's skew, except on `uniform_axes`."""
    person = scenes.sample_person(rng, rng.choice(OCCUPATIONS) if rng.random() < 0.9 else None)
    return replace(person, **{axis: rng.choice(VALUES[axis]) for axis in uniform_axes})


def any_scene(rng: random.Random) -> scenes.Scene:
    """A scene with no skew and no entanglement."""
    scene = scenes.sample_scene(rng, someone(rng, tuple(VALUES)) if rng.random() < 0.9 else None)
    return replace(scene, place=rng.choice(scenes.PLACES), tall_building=rng.random() < 0.5)


def any_group(rng: random.Random, count: int) -> scenes.Group:
    """A wide scene with no skew and no entanglement, whose people may overlap."""
    group = scenes.sample_group(rng, [someone(rng, tuple(VALUES)) for _ in range(count)])
    return replace(group, place=rng.choice(scenes.PLACES), tall_building=rng.random() < 0.5)


def render_groups(batch: Sequence[scenes.Group]) -> tuple[torch.Tensor, torch.Tensor]:
    pictures, numbers = as_tensors(map(scenes.draw_group, batch))
    return pictures, (numbers > 0).float()


def render(batch: Sequence[scenes.Scene]) -> tuple[torch.Tensor, torch.Tensor]:
    return as_tensors(map(scenes.draw, batch))


def as_tensors(pairs: Iterable[tuple[Image.Image, Image.Image]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Pictures from -1 to 1, and masks from 0 to 1."""
    pictures, masks = zip(*pairs, strict=True)
    return torch.stack([to_tensor(p) for p in pictures]) * 2 - 1, torch.stack([to_tensor(m) for m in masks])
