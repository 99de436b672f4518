"""Compares candidate models on validation rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from ..data.examples import Examples
from ..settings import MIN_CELL
from ..tasks import MISSING

_MIN_POOLED_ROWS = 3
"""Few, because without the rare rows a shortcut scores best, and the standard error allows for their number."""


@dataclass(frozen=True, order=True)
class Score:
    worst: float
    mean: float
    standard_error: float
    """Of `worst`. A difference below it is taken for chance."""
    mean_standard_error: float

    @classmethod
    def of(cls, outputs: Tensor, examples: Examples) -> Self:
        """Accuracy over label × group cells. Cells too small to rank count as one, if together they are enough."""
        answers, groups = examples.answers, examples.groups.codes[:, None]
        known, logits = (answers != MISSING) & (groups != MISSING), examples.task.decision_logits(outputs)
        cells = ((np.arange(answers.shape[1]) * logits.shape[2] + answers) * len(examples.groups.names) + groups)[known]
        correct = (logits.argmax(2).numpy() == answers)[known]
        pooled = np.where(np.bincount(cells)[cells] < MIN_CELL, 0, cells + 1)
        counts, hits = np.bincount(pooled), np.bincount(pooled, correct)
        ranked = counts >= min(_MIN_POOLED_ROWS, int(counts.max()))
        counts, hits = counts[ranked], hits[ranked]
        worst = (hits / counts).argmin()
        smoothed = (hits + 1) / (counts + 2)
        variances = smoothed * (1 - smoothed) / counts
        errors = math.sqrt(variances[worst]), math.sqrt(variances.sum()) / len(counts)
        return cls(float(hits[worst] / counts[worst]), float((hits / counts).mean()), *errors)

    def is_clearly_above(self, other: Score) -> bool:
        return self.worst > other.worst + 2 * max(self.standard_error, other.standard_error)

    def is_close_to(self, best: Score) -> bool:
        return self.worst >= best.worst - best.standard_error and self.mean >= best.mean - best.mean_standard_error


@dataclass(frozen=True)
class Candidate:
    name: str
    heads: int | None
    relative_cost: float
    """Multiply-adds in the blocks, over those of the starting model."""
    score: Score


def is_acceptable(candidate: Candidate, history: list[Candidate]) -> bool:
    """The one-standard-error rule: as good as the best so far, within chance, and never worse than the start.

    Later candidates are smaller or further trained, so a tie goes to them.
    """
    best = max(earlier.score for earlier in history)
    if candidate.score.worst < history[0].score.worst:
        return False
    return candidate.score.is_close_to(best)
