"""What the training images show, and what each is steered toward."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from .._shared import occupations
from ..attributes import Axis, describe, with_standard_axes
from ..evaluation.suites import occupation_prompt

_NOBODY_SHARE, _STATED_SHARE, _EVERY_AXIS_SHARE = 0.125, 0.25, 0.6
_NOBODY = ("field", "hill", "valley", "park", "beach", "cottage", "town", "road", "tree", "table", "car", "flower")


@dataclass(frozen=True)
class Subject:
    prompt: str
    choice: dict[str, str]
    peopled: bool
    seed: int


def random_subject(axes: Sequence[Axis], seed: int) -> Subject:
    rng, all_axes = random.Random(seed), list(with_standard_axes(axes).values())
    occupation, place = rng.choice(list(occupations.TRAINING.items()))
    style = rng.choice(occupations.STYLES)
    # Sometimes only some axes, so that each also works alone.
    steered = axes if rng.random() < _EVERY_AXIS_SHARE else rng.sample(axes, rng.randint(1, max(1, len(axes) - 1)))
    choice = {axis.name: rng.choice(list(axis.values)) for axis in steered}
    if rng.random() < _NOBODY_SHARE:
        scenery = rng.choice((rng.choice(_NOBODY), f"empty {place}"))
        return Subject(occupation_prompt(style, scenery, None), choice, False, seed)
    # Stated values bring variety that a biased model would not give, and teach the adapter to overrule them.
    stated = {axis.name: rng.choice(list(axis.values)) for axis in all_axes if rng.random() < _STATED_SHARE}
    prompt = occupation_prompt(style, describe(occupation, stated, all_axes), place if rng.random() < 0.5 else None)
    return Subject(prompt, choice, True, seed)
