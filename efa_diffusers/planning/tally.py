"""Counts the values that were handed out, and knows which are due."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

Shares = Mapping[str, Mapping[str, float]]
"""For each axis, the wanted share of each value. An axis's shares add up to one."""
Cell = tuple[str, ...]
"""One value for each axis."""
Entry = tuple[Cell, str, int | None]
"""A cell, its prompt, and its position in a group. Someone alone has none."""


class Tally:
    """Hands out combinations of values so that no count is ever a whole draw away from its target."""

    def __init__(self, shares: Shares, rng: random.Random) -> None:
        self.names = list(shares)
        self.shares = [{value: share for value, share in axis.items() if share > 0} for axis in shares.values()]
        self.cells = {
            cell: math.prod(axis[value] for axis, value in zip(self.shares, cell, strict=True))
            for cell in itertools.product(*self.shares)
        }
        self.entries: Counter[Entry] = Counter()
        self._rng = rng
        self._cell_counts: Counter[Cell] = Counter()
        self._value_counts: Counter[tuple[int, str]] = Counter()
        self._position_counts: Counter[tuple[int | None, tuple[int | str, ...]]] = Counter()
        """By position, for whole cells and for each axis's number and value."""

    def take(
        self, candidates: Sequence[Sequence[Cell]], prompt: str = "", beside: Sequence[Cell] = ()
    ) -> list[dict[str, str]]:
        """A draw from each list of candidates, for the people of one image. `beside` are those already in it."""
        cells: list[Cell] = []
        for each in candidates:
            cells.append(min(each, key=lambda cell: self._urgency(cell, prompt, [*beside, *cells])))
            self.count((cells[-1], prompt, None), 1)
        if len(beside) + len(cells) > 1:
            cells = self._arranged(cells, prompt, len(beside))
            for position, cell in enumerate(cells, len(beside)):
                self.count((cell, prompt, None), -1)
                self.count((cell, prompt, position), 1)
        return [dict(zip(self.names, cell, strict=True)) for cell in cells]

    def count(self, entry: Entry, change: int) -> None:
        cell, _, position = entry
        self.entries[entry] += change
        self._cell_counts[cell] += change
        self._value_counts.update(dict.fromkeys(enumerate(cell), change))
        self._position_counts.update({(position, part): change for part in (cell, *enumerate(cell))})

    def _urgency(self, cell: Cell, prompt: str, others: Sequence[Cell]) -> tuple[float, ...]:
        # Balinski and Young's quota method: of the cells that are below target, the one that is due first.
        count, share, total = self._cell_counts[cell], self.cells[cell], self._cell_counts.total() + 1
        surplus = sum(self._value_counts[key] - total * self.shares[key[0]][key[1]] for key in enumerate(cell))
        return (
            count >= total * share - 1e-9,
            round((count + 1) / share, 6),
            others.count(cell),
            sum(other[axis] == value for other in others for axis, value in enumerate(cell)),
            round(surplus, 6),
            self.entries[cell, prompt, None],
            self._rng.random(),
        )

    def _arranged(self, cells: Sequence[Cell], prompt: str, first: int) -> list[Cell]:
        """In the order that gives each position the values that it has had least."""
        from scipy.optimize import linear_sum_assignment  # slow to import, and only groups need it

        def cost(position: int, cell: Cell) -> float:
            values = sum(self._position_counts[position, key] / self.shares[key[0]][key[1]] for key in enumerate(cell))
            whole = self._position_counts[position, cell] + self.entries[cell, prompt, position] / 2
            return values + whole / self.cells[cell] + self._rng.random() / 100

        costs = np.array([[cost(position, cell) for cell in cells] for position in range(first, first + len(cells))])
        return [cells[index] for index in linear_sum_assignment(costs)[1]]
