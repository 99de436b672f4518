"""A model's answers beside the right ones, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..data.examples import Grouping
from ..tasks import ANSWERS, MISSING


@dataclass(frozen=True, kw_only=True)
class Answers:
    """`labels` and `decisions` are `[rows, questions]`. The optional arrays are `[rows, questions, answers]`."""

    labels: np.ndarray
    decisions: np.ndarray
    scores: np.ndarray | None = None
    """Anything that orders the rows."""
    probabilities: np.ndarray | None = None
    uncalibrated: np.ndarray | None = None
    classes: list[str]
    is_multi_label: bool = False
    positive: int = 1
    groupings: dict[str, Grouping]
    """The last is the finest."""
    people: np.ndarray | None = None
    """A number for each row's person. None if no two rows share one."""

    @property
    def width(self) -> int:
        """The number of answers that a question has."""
        return 2 if self.is_multi_label else len(self.classes)

    @property
    def names(self) -> list[str]:
        """For each question, each of its answers. These are the labels of the cells."""
        return (
            [f"{name}: {answer}" for name in self.classes for answer in ANSWERS]
            if self.is_multi_label
            else self.classes
        )

    @property
    def watched(self) -> np.ndarray:
        """The places in `names` whose rates are reported. Of two answers, the negative one's only mirror them."""
        places = np.arange(len(self.names))
        return places[self.positive :: 2] if self.width == 2 else places

    @property
    def known(self) -> np.ndarray:
        return self.labels != MISSING

    def _mapped(self, index: Any) -> dict[str, Any]:
        arrays = {
            name: getattr(self, name) for name in ("labels", "decisions", "scores", "probabilities", "uncalibrated")
        }
        return {name: array[index] for name, array in arrays.items() if array is not None}

    def take(self, rows: np.ndarray) -> Self:
        groupings = {name: Grouping(codes[rows], names) for name, (codes, names) in self.groupings.items()}
        people = None if self.people is None else np.unique(self.people[rows], return_inverse=True)[1]
        return replace(self, groupings=groupings, people=people, **self._mapped(rows))

    def question(self, index: int) -> Self:
        """One class of a multi-label task, as a task of its own."""
        single = replace(self, classes=ANSWERS, is_multi_label=False, **self._mapped(np.s_[:, index : index + 1]))
        return single.take(self.known[:, index])
