"""Figures that carry their own uncertainty, with one person's rows counted as the correlated rows that they are.

A figure's influence on each row gives its variance, and that of a difference between two models, in one pass. A
bootstrap gives the same intervals in hundreds.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from efa_diffusers._shared.intervals import proportion_interval

_Z = 1.959964


class Estimate(NamedTuple):
    value: float
    influence: np.ndarray
    """Each row's part in the figure's error."""
    rows: float
    """The independent rows that it rests on, which set the interval of a figure of exactly 0 or 1."""

    def variance(self, people: np.ndarray | None) -> float:
        alone = float(self.influence @ self.influence)
        return alone if people is None else max(alone, float(np.square(np.bincount(people, self.influence)).sum()))


def mean_of(values: np.ndarray, known: np.ndarray) -> Estimate | None:
    if not (count := int(known.sum())):
        return None
    mean = float(values[known].mean())
    return Estimate(mean, np.where(known, values - mean, 0) / count, count)


def average(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """Of those that could be measured."""
    if not (measured := [each for each in estimates if each]):
        return None
    value, influence = (sum(each[field] for each in measured) / len(measured) for field in (0, 1))  # type: ignore[misc]
    return Estimate(float(value), np.asarray(influence), max(each.rows for each in measured))


def rows_per_person(people: np.ndarray | None) -> float:
    """The mean, over rows, of the number of rows that the row's person has."""
    return 1.0 if people is None or not len(people) else float(np.square(np.bincount(people)).sum() / len(people))


def entry(name: str, value: float | None, interval: Any = None) -> dict[str, Any]:
    """A figure as `results.json` holds it."""
    if value is None:
        return {name: None, f"{name}_interval": None}
    return {name: float(value), f"{name}_interval": [float(min(value, interval[0])), float(max(value, interval[1]))]}


def share_entry(name: str, estimate: Estimate | None, people: np.ndarray | None) -> dict[str, Any]:
    """With Jeffreys' interval for a proportion that has the same variance, which stays between 0 and 1."""
    if estimate is None:
        return entry(name, None)
    value, variance = min(max(estimate.value, 0), 1), estimate.variance(people)
    spread = value * (1 - value)
    count = spread / variance if min(spread, variance) > 1e-15 else max(1, estimate.rows / rows_per_person(people))
    return entry(name, value, proportion_interval(value * count, count))


def normal_entry(name: str, estimate: Estimate | None, people: np.ndarray | None, least: float = 0) -> dict[str, Any]:
    if estimate is None:
        return entry(name, None)
    margin = _Z * np.sqrt(estimate.variance(people))
    return entry(name, estimate.value, (max(least, estimate.value - margin), estimate.value + margin))


def difference_entry(
    name: str, after: Estimate | None, before: Estimate | None, people: np.ndarray | None
) -> dict[str, Any]:
    """Paired: what the two models share on a row cancels. One more row could always have told them apart."""
    if after is None or before is None:
        return entry(name, None)
    change = Estimate(after.value - before.value, after.influence - before.influence, after.rows)
    margin = _Z * np.sqrt(change.variance(people) + (rows_per_person(people) / after.rows) ** 2 * (name == "accuracy"))
    return entry(name, change.value, (change.value - margin, change.value + margin))


def ranking(scores: np.ndarray, positive: np.ndarray, known: np.ndarray) -> tuple[Estimate, Estimate] | None:
    """scikit-learn's `roc_auc_score` and `average_precision_score`. The first has DeLong's variance.

    Only the positives are sorted, so a class among hundreds costs little.
    """
    negative = known & ~positive
    positives, negatives = int(positive.sum()), int(negative.sum())
    if not (positives and negatives):
        return None
    levels, at_level = np.unique(scores[positive], return_counts=True)
    reached = np.searchsorted(levels, scores, "right")  # how many levels each row's score reaches
    is_tied = (reached > 0) & (scores == levels[reached - 1])

    def from_top(counts: np.ndarray) -> np.ndarray:
        return np.append(counts[::-1].cumsum()[::-1], 0)

    positives_from = from_top(at_level)
    negatives_from = from_top(np.bincount(reached[negative], minlength=len(levels) + 1)[1:])[:-1]
    negatives_at = np.bincount(reached[negative & is_tied], minlength=len(levels) + 1)[1:]
    beaten = 1 - (negatives_from - negatives_at / 2) / negatives
    auroc = float(beaten @ at_level / positives)
    beating = (positives_from[reached] + is_tied * at_level[reached - 1] / 2) / positives
    on_auroc = np.where(positive, (beaten[reached - 1] - auroc) / positives, negative * (beating - auroc) / negatives)

    called = positives_from[:-1] + negatives_from
    precision = positives_from[:-1] / called
    mean_precision = float(precision @ at_level / positives)
    gain, loss = (np.append(0, (at_level * part / called).cumsum()) for part in (1 - precision, precision))
    on_precision = np.where(
        positive, gain[reached] + precision[reached - 1] - mean_precision, negative * -loss[reached]
    )
    rows = min(positives, negatives)
    return Estimate(auroc, on_auroc, rows), Estimate(mean_precision, on_precision / positives, rows)
