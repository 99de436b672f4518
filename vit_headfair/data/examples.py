"""The one form of data that training and auditing see. It holds labels; images are read when they are needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from PIL import Image

from efa_diffusers._shared.errors import UserError

from ..tasks import ANSWERS, MISSING, Task
from .values import value_key

INTERSECTION = " × "
MODEL_LABELLED = " (model-labelled)"
"""Ends the name of a grouping that no person assigned."""
_ROW_ARRAYS = ("labels", "tags", "splits", "files", "people", "fingerprints", "sketches", "regions", "source_rows")


class Picture(NamedTuple):
    image: Image.Image
    region: Image.Image | None


class Grouping(NamedTuple):
    codes: np.ndarray
    """Each row's index into `names`, or `MISSING`."""
    names: list[str]


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Made by `read_data` or `from_dataset`. Every array has one entry for each row, and no photograph has two rows."""

    name: str
    label: str
    task: Task
    labels: np.ndarray
    """Indices into `classes`. In multi-label data they only stratify: each is the row's rarest class, plus one."""
    tags: np.ndarray | None
    """Multi-label data's `[rows, classes]`: 1, 0 or `MISSING`."""
    groupings: dict[str, Grouping]
    """One for each group column and then, if there are several, their intersection."""
    splits: np.ndarray | None
    files: np.ndarray
    person: str | None
    """The column that `people` comes from."""
    people: np.ndarray
    """Empty where the person is not known."""
    fingerprints: np.ndarray
    sketches: np.ndarray
    regions: np.ndarray
    """Each region's fingerprint, or empty."""
    source_rows: np.ndarray
    picture: Callable[[int], Picture] = field(repr=False)
    """Reads the row that has this entry in `source_rows`."""
    in_workers: bool = True
    """Whether other processes may call `picture`."""
    left_out: tuple[tuple[str, str], ...] = ()
    """The files that have no row, each with the reason."""
    tables: tuple[Path, ...] = ()
    """The files that the labels were read from."""
    other_columns: pd.DataFrame | None = field(default=None, repr=False)
    """What else the table says, by `source_rows`. It only describes a failing slice."""
    groups_source: str | None = None
    """Completes "model-labelled ...", if the groups are."""
    group_words: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> list[str]:
        return self.task.classes

    @property
    def answers(self) -> np.ndarray:
        """`[rows, questions]`: the right answers to the task's questions."""
        return self.labels[:, None] if self.tags is None else self.tags.astype(np.int64)

    @property
    def has_region(self) -> np.ndarray:
        return self.regions != ""

    @property
    def groups(self) -> Grouping:
        """The finest grouping."""
        return list(self.groupings.values())[-1]

    @property
    def cells(self) -> np.ndarray:
        """Each row's label × group cell. A label's rows that have no group make a cell of their own."""
        return self.labels * (len(self.groups.names) + 1) + self.groups.codes - MISSING

    @property
    def mostly_lacks_groups(self) -> bool:
        return 2 * int((self.groups.codes == MISSING).sum()) > len(self)

    @property
    def strata(self) -> np.ndarray:
        """What a split keeps in proportion. Of a few labelled rows, small cells would give too many away."""
        return self.labels if self.mostly_lacks_groups else self.cells

    def with_model_labels(self, codes: np.ndarray, names: list[str], source: str) -> Self:
        """With these groups in place of all that it had."""
        name = list(self.groupings)[-1].removesuffix(MODEL_LABELLED) + MODEL_LABELLED
        return replace(self, groupings={name: Grouping(codes, names)}, groups_source=source)

    @property
    def units(self) -> np.ndarray:
        """Equal for the rows that are not independent of each other: those of one person."""
        return np.where(self.people == "", self.fingerprints, "person " + self.people)

    def questions(self) -> Iterator[tuple[np.ndarray, Self]]:
        """For each question, a mask of the rows that answer it, and those rows as single-label data."""
        if self.tags is None:
            yield np.ones(len(self), bool), replace(self, task=Task(self.classes, positive=self.task.positive))
            return
        for name, answers in zip(self.classes, self.answers.T, strict=True):
            single = replace(self, label=name, task=Task(ANSWERS), labels=answers, tags=None)
            yield answers != MISSING, single.take(answers != MISSING)

    def read(self, rows: np.ndarray) -> Iterator[Picture]:
        """One at a time, since each is at its full size."""
        return map(self.picture, self.source_rows[rows].tolist())

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name in _ROW_ARRAYS if (array := getattr(self, name)) is not None}

    def take(self, rows: np.ndarray) -> Self:
        """The rows with these indices, or under this mask."""
        arrays: dict[str, Any] = {name: array[rows] for name, array in self._arrays().items()}
        groupings = {name: Grouping(codes[rows], names) for name, (codes, names) in self.groupings.items()}
        return replace(self, groupings=groupings, **arrays)

    def joined(self, other: Self) -> Self:
        """These rows and then the other's. Both must have been taken from the same data."""
        arrays: dict[str, Any] = {n: np.concatenate([array, getattr(other, n)]) for n, array in self._arrays().items()}
        groupings = {
            name: Grouping(np.append(codes, other.groupings[name].codes), names)
            for name, (codes, names) in self.groupings.items()
        }
        return replace(self, groupings=groupings, **arrays)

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

    def positions_in(self, task: Task) -> np.ndarray:
        """Where each of these classes stands among the task's."""
        position = {value_key(name): index for index, name in reversed(list(enumerate(task.classes)))}
        if unknown := [name for name in self.classes if value_key(name) not in position]:
            raise UserError(f"The model has no class {', '.join(map(repr, unknown[:5]))}.")
        return np.array([position[value_key(name)] for name in self.classes])

    def for_task(self, task: Task) -> Self:
        """The same rows, with their classes numbered as a model's are."""
        positions = self.positions_in(task)
        if self.tags is None:
            return replace(self, task=task, labels=positions[self.labels])
        tags = np.full((len(self), len(task.classes)), MISSING, np.int8)
        tags[:, positions] = self.tags
        return replace(self, task=task, tags=tags)
