"""Compares candidate models on validation rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from ..data.examples import Examples
from ..data.values import MISSING
from ..settings import MIN_CELL


@dataclass(frozen=True, order=True)
class Score:
    worst: float
    mean: float
    standard_error: float
    """Of `worst`. A difference below it is taken for chance."""
    mean_standard_error: float

    @classmethod
    def of(cls, logits: Tensor, examples: Examples) -> Self:
        """Accuracy over label × group cells. Cells too small to rank count as one, if together they are enough."""
        known = examples.groups.codes != MISSING
        correct, cells = (logits.argmax(1).numpy() == examples.labels)[known], examples.cells[known]
        pooled = np.where(np.bincount(cells)[cells] < MIN_CELL, 0, cells + 1)
        counts, hits = np.bincount(pooled), np.bincount(pooled, correct)
        ranked = counts >= min(MIN_CELL, int(counts.max()))
        counts, hits = counts[ranked], hits[ranked]
        worst = (hits / counts).argmin()
        smoothed = (hits + 1) / (counts + 2)
        variances = smoothed * (1 - smoothed) / counts
        errors = math.sqrt(variances[worst]), math.sqrt(variances.sum()) / len(counts)
        return cls(float(hits[worst] / counts[worst]), float((hits / counts).mean()), *errors)

    def is_close_to(self, best: Score) -> bool:
        return self.worst >= best.worst - best.standard_error and self.mean >= best.mean - best.mean_standard_error


@dataclass(frozen=True)
class Candidate:
    name: str
    heads: int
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
