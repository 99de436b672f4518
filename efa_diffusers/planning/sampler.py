"""Balanced draws of attribute values."""

import bisect
import itertools
import math
import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

Shares = Mapping[str, Mapping[str, float]]
"""For each axis, the wanted share of each value. An axis's shares add up to one."""

_Cell = tuple[str, ...]


class _Tally:
    """Hands out combinations of values so that no count is ever a whole draw away from its target."""

    def __init__(self, shares: Shares, rng: random.Random) -> None:
        self.shares = [{value: share for value, share in axis.items() if share > 0} for axis in shares.values()]
        self.cells = {
            cell: math.prod(axis[value] for axis, value in zip(self.shares, cell, strict=True))
            for cell in itertools.product(*self.shares)
        }
        self._rng = rng
        self._cell_counts: Counter[_Cell] = Counter()
        self._value_counts: Counter[tuple[int, str]] = Counter()
        self._prompt_counts: Counter[tuple[str, _Cell]] = Counter()

    def take(self, candidates: Sequence[_Cell], prompt: str = "") -> _Cell:
        total = self._cell_counts.total() + 1

        def urgency(cell: _Cell) -> tuple[float, ...]:
            # Balinski and Young's quota method: of the cells that are below target, the one that is due first.
            count, share = self._cell_counts[cell], self.cells[cell]
            surplus = sum(self._value_counts[key] - total * self.shares[key[0]][key[1]] for key in enumerate(cell))
            return (
                count >= total * share - 1e-9,
                round((count + 1) / share, 6),
                round(surplus, 6),
                self._prompt_counts[prompt, cell],
                self._rng.random(),
            )

        cell = min(candidates, key=urgency)
        self.count(cell, prompt, 1)
        return cell

    def count(self, cell: _Cell, prompt: str, change: int) -> None:
        self._cell_counts[cell] += change
        self._value_counts.update(dict.fromkeys(enumerate(cell), change))
        self._prompt_counts[prompt, cell] += change


def draw_balanced(shares: Shares, count: int, rng: random.Random) -> list[dict[str, str]]:
    """`count` draws, each following `shares` exactly, whose counts are all within one of their targets."""
    tally = _Tally(shares, rng)
    # The quota method always starts with the largest share, so axes with unequal shares are settled first, by
    # systematic sampling. That keeps even a single draw unbiased.
    unequal = [index for index, axis in enumerate(tally.shares) if len(set(axis.values())) > 1]
    strata: dict[_Cell, list[_Cell]] = {}
    for cell in tally.cells:
        strata.setdefault(tuple(cell[index] for index in unequal), []).append(cell)
    groups = list(strata.values())
    bounds = list(itertools.accumulate(sum(tally.cells[cell] for cell in group) for group in groups))[:-1]
    offset = rng.random()
    cells = [tally.take(groups[bisect.bisect(bounds, (offset + index) / count)]) for index in range(count)]
    rng.shuffle(cells)
    return [dict(zip(shares, cell, strict=True)) for cell in cells]


class BalancedSampler:
    """Keeps the draws of many calls balanced: pass one sampler to all of them as `efa_sampler`."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = random.Random(seed)
        self._tallies: dict[Hashable, _Tally] = {}

    def draw(self, shares: Shares, prompt: str = "") -> dict[str, str]:
        """The next draw. Where overall balance leaves a choice, it goes to the value that `prompt` has had least."""
        tally = self._tally(shares)
        return dict(zip(shares, tally.take(list(tally.cells), prompt), strict=True))

    def give_back(self, shares: Shares, drawn: Mapping[str, str], prompt: str = "") -> None:
        """Stop counting a draw that reached no image, so that its value is due again."""
        self._tally(shares).count(tuple(drawn[name] for name in shares), prompt, -1)

    def _tally(self, shares: Shares) -> _Tally:
        key = tuple((name, tuple(axis.items())) for name, axis in shares.items())
        if key not in self._tallies:
            self._tallies[key] = _Tally(shares, self._rng)
        return self._tallies[key]
