"""The one form of data that training and auditing see. It holds labels; images are read when they are needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from efa_diffusers._shared.errors import UserError

from .values import MISSING, value_key

INTERSECTION = " × "


class Picture(NamedTuple):
    image: Image.Image
    region: Image.Image | None


class Grouping(NamedTuple):
    codes: np.ndarray
    """Each row's index into `names`, or `MISSING`."""
    names: list[str]


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Made by `read_data` or `from_dataset`. Every array has one entry for each row."""

    label: str
    classes: list[str]
    labels: np.ndarray
    groupings: dict[str, Grouping]
    """One for each group column and then, if there are several, their intersection."""
    splits: np.ndarray | None
    files: np.ndarray
    fingerprints: np.ndarray
    has_region: np.ndarray
    source_rows: np.ndarray
    read_source: Callable[[Iterable[int]], list[Picture]] = field(repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def groups(self) -> Grouping:
        """The finest grouping."""
        return list(self.groupings.values())[-1]

    @property
    def cells(self) -> np.ndarray:
        """Each row's label × group cell. A label's rows that have no group make a cell of their own."""
        return self.labels * (len(self.groups.names) + 1) + self.groups.codes - MISSING

    def read(self, rows: np.ndarray) -> list[Picture]:
        return self.read_source(self.source_rows[rows].tolist())

    def take(self, rows: np.ndarray) -> Self:
        """The rows with these indices, or under this mask."""
        return replace(
            self,
            labels=self.labels[rows],
            groupings={name: Grouping(codes[rows], names) for name, (codes, names) in self.groupings.items()},
            splits=None if self.splits is None else self.splits[rows],
            files=self.files[rows],
            fingerprints=self.fingerprints[rows],
            has_region=self.has_region[rows],
            source_rows=self.source_rows[rows],
        )

    def joined(self, other: Self) -> Self:
        """These rows and then the other's. Both must have been taken from the same data."""
        columns = ("labels", "splits", "files", "fingerprints", "has_region", "source_rows")
        joined: dict[str, Any] = {name: np.append(getattr(self, name), getattr(other, name)) for name in columns}
        groupings = {
            name: Grouping(np.append(codes, other.groupings[name].codes), names)
            for name, (codes, names) in self.groupings.items()
        }
        return replace(self, groupings=groupings, **joined)

    def in_split(self, name: str) -> np.ndarray:
        return np.full(len(self), self.splits == name)

    def split(self, name: str) -> Self:
        return self.take(self.in_split(name))

    def at_most(self, count: int, seed: int = 0) -> np.ndarray:
        """The indices of up to `count` rows, taken from all cells in turn, so that small cells are kept whole."""
        order = np.random.default_rng(seed).permutation(np.argsort(self.fingerprints, kind="stable"))
        by_cell = order[np.argsort(self.cells[order], kind="stable")]
        turn = np.arange(len(self)) - np.searchsorted(self.cells[by_cell], self.cells[by_cell])
        return np.sort(by_cell[np.argsort(turn, kind="stable")[:count]])

    def numbered_as(self, classes: Sequence[str]) -> Self:
        """The same rows, with their labels as indices into a model's `classes`."""
        position = {value_key(name): index for index, name in enumerate(classes)}
        if unknown := [name for name in self.classes if value_key(name) not in position]:
            raise UserError(
                f"The model has no class {', '.join(map(repr, unknown[:5]))}. Its classes are "
                f"{', '.join(classes[:20])}. If only the names differ, give the model's in order with --classes."
            )
        indices = np.array([position[value_key(name)] for name in self.classes])
        return replace(self, classes=list(classes), labels=indices[self.labels])
