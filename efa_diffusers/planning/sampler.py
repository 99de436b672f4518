"""Balanced draws of attribute values, within a call or across many."""

import bisect
import itertools
import json
import os
import random
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from .._shared.errors import UserError
from .._shared.files import atomic_file
from .._shared.keys import key_of
from ..attributes import Choice
from .tally import Cell, Shares, Tally

_COUNTING = threading.RLock()  # not one for each sampler, so that samplers can be copied and pickled
_FORMAT = 1


def draw_balanced(shares: Shares, count: int, rng: random.Random) -> list[dict[str, str]]:
    """`count` draws, each following `shares` exactly, whose counts are all within one of their targets."""
    return [person for (person,) in draw_groups(shares, count, 1, rng)]


def draw_groups(shares: Shares, count: int, size: int, rng: random.Random) -> list[list[dict[str, str]]]:
    """Draws for `count` images of `size` people, balanced overall, within each image and by position."""
    tally = Tally(shares, rng)
    # The quota method always starts with the largest share, so axes with unequal shares are settled first, by
    # systematic sampling. That keeps even a single draw unbiased.
    unequal = [index for index, axis in enumerate(tally.shares) if len(set(axis.values())) > 1]
    by_values: dict[Cell, list[Cell]] = {}
    for cell in tally.cells:
        by_values.setdefault(tuple(cell[index] for index in unequal), []).append(cell)
    strata = list(by_values.values())
    bounds = list(itertools.accumulate(sum(tally.cells[cell] for cell in stratum) for stratum in strata))[:-1]
    offset, total = rng.random(), count * size
    candidates = [strata[bisect.bisect(bounds, (offset + index) / total)] for index in range(total)]
    groups = [tally.take(candidates[image::count]) for image in range(count)]
    rng.shuffle(groups)
    return groups


class BalancedSampler:
    """Keeps the draws of many calls balanced: pass one sampler to all of them as `efa_sampler`, from any thread."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = random.Random(seed)
        self._tallies: dict[str, Tally] = {}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """How many people have had each value, by axis."""
        counts: dict[str, Counter[str]] = {}
        with _COUNTING:
            for tally in self._tallies.values():
                for (cell, *_), count in tally.entries.items():
                    for name, value in zip(tally.names, cell, strict=True):
                        counts.setdefault(name, Counter())[value] += count
        return {name: dict(+values) for name, values in counts.items() if +values}

    def draw(self, shares: Shares, prompt: str = "") -> dict[str, str]:
        """The next draw. Where overall balance leaves a choice, it goes to the value that `prompt` has had least."""
        return self.draw_group(shares, 1, prompt)[0]

    def draw_group(
        self, shares: Shares, size: int, prompt: str = "", beside: Sequence[Choice] = ()
    ) -> list[dict[str, str]]:
        """The next draws for one image's people, from left to right. They stand after those `beside` them."""
        with _COUNTING:
            tally = self._tally(shares)
            return tally.take([list(tally.cells)] * size, key_of(prompt), [_cell(shares, each) for each in beside])

    def give_back(self, shares: Shares, drawn: Choice, prompt: str = "", position: int | None = None) -> None:
        """Stop counting a draw that reached nobody, so that its value is due again."""
        with _COUNTING:
            self._tally(shares).count((_cell(shares, drawn), key_of(prompt), position), -1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the counts as JSON. It holds a hash of each prompt, and no prompt."""
        with _COUNTING, atomic_file(Path(path)) as draft:
            tallies = {shares: list((+tally.entries).items()) for shares, tally in self._tallies.items()}
            state = {"efa_sampler_format": _FORMAT, "rng": self._rng.getstate(), "tallies": tallies}
            draft.write_text(json.dumps(state), "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A sampler that goes on as the saved one would have."""
        sampler = cls()
        try:
            state = json.loads(Path(path).read_bytes())
            if state["efa_sampler_format"] != _FORMAT:
                raise ValueError(f"its format is {state['efa_sampler_format']}")
            version, words, gauss = state["rng"]
            sampler._rng.setstate((version, tuple(words), gauss))
            for shares, entries in state["tallies"].items():
                for (cell, prompt, position), count in entries:
                    sampler._tally(json.loads(shares)).count((tuple(cell), prompt, position), count)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a sampler that this version saved ({error!r}).") from error
        return sampler

    def _tally(self, shares: Shares) -> Tally:
        key = json.dumps(shares)
        if key not in self._tallies:
            self._tallies[key] = Tally(shares, self._rng)
        return self._tallies[key]


def _cell(shares: Shares, drawn: Mapping[str, str]) -> Cell:
    return tuple(drawn[name] for name in shares)
