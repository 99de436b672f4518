"""Accuracy, mAP and fairness gaps by group, with 95% intervals. Sees only arrays.

The gaps are fairlearn's `equalized_odds_difference` and `demographic_parity_difference`, taken one class against the
rest, for the worst class. Unlike there, a rate with too few rows under it is left out instead of counted as zero.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import betaincinv

from ..data.examples import Grouping
from ..data.values import MISSING

_DRAWS = 1000
_MAP_RESAMPLES = 200
_MAX_RESAMPLED_SCORES = 2_000_000
_TAILS = (0.025, 0.975)
_MAX_LISTED_CLASSES = 100  # past this, classes that the rows do not hold get no empty cells


def _around(value: float, bounds: Any) -> list[float]:
    return [min(value, float(bounds[0])), max(value, float(bounds[1]))]


def _accuracy(hits: int, count: int, min_cell: int) -> dict[str, Any]:
    """With Jeffreys' interval: a bootstrap would call ten right out of ten a certainty."""
    if not count:
        return {"count": 0, "status": "empty", "accuracy": None, "accuracy_interval": None, "error_rate": None}
    accuracy = float(hits / count)
    return {
        "count": int(count),
        "status": "ranked" if count >= min_cell else "too small",
        "accuracy": accuracy,
        "accuracy_interval": _around(accuracy, betaincinv(hits + 0.5, count - hits + 0.5, _TAILS)),
        "error_rate": 1 - accuracy,
    }


def _rates(hits: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row 0 holds the measured rates, and the others are draws from their Jeffreys posteriors."""
    return np.vstack([hits / counts, rng.beta(hits + 0.5, counts - hits + 0.5, (_DRAWS, len(hits)))])


def _estimate(name: str, values: np.ndarray | None) -> dict[str, Any]:
    """From a measured value followed by its resampled ones."""
    if values is None:
        return {name: None, f"{name}_interval": None}
    interval = _around(float(values[0]), np.quantile(values[1:], _TAILS)) if len(values) > 1 else None
    return {name: float(values[0]), f"{name}_interval": interval}


def average_precision(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """scikit-learn's `average_precision_score` for each row of `weights` at once, which makes resampling quick."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)  # tied scores share a threshold
    found = (weights[:, order] * positive[order]).cumsum(1)[:, ends]
    precision = found / weights[:, order].cumsum(1)[:, ends]
    return (np.diff(found, prepend=0) * precision).sum(1) / found[:, -1]


def _mean_average_precision(scores: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    classes = np.unique(labels)
    if len(classes) < 2:  # with no negatives, any model would score 100%
        return None
    resamples = _MAP_RESAMPLES if len(labels) * len(classes) <= _MAX_RESAMPLED_SCORES else 0
    values = []
    # The Bayesian bootstrap never drops a class. It goes a few resamples at a time to bound the memory.
    for weights in _weight_blocks(len(labels), resamples, rng):
        values.append(np.mean([average_precision(scores[:, c], labels == c, weights) for c in classes], axis=0))
    return np.concatenate(values)


def _weight_blocks(rows: int, resamples: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    yield np.ones((1, rows))
    for _ in range(resamples // 20):
        yield rng.exponential(size=(20, rows))


def _widest_gap(hits: np.ndarray, counts: np.ndarray, min_cell: int, rng: np.random.Generator) -> np.ndarray | None:
    """Both are `[groups, rates]`. The largest difference between two groups in any one rate."""
    gaps = []
    for hit, count in zip(hits.T, counts.T, strict=True):
        if (enough := count >= min_cell).sum() > 1:
            gaps.append(np.ptp(_rates(hit[enough], count[enough], rng), axis=1))
    return np.max(gaps, axis=0) if gaps else None


class _Tally:
    """`[groups, classes]` counts of rows, right answers and answers given."""

    def __init__(self, grouping: Grouping, labels: np.ndarray, predictions: np.ndarray, classes: int) -> None:
        known, shape = grouping.codes != MISSING, (len(grouping.names), classes)

        def count(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return np.bincount(grouping.codes[rows] * classes + column[rows], minlength=np.prod(shape)).reshape(shape)

        self.rows, self.answers = count(labels, known), count(predictions, known)
        self.hits = count(labels, known & (labels == predictions))

    def gaps(self, min_cell: int, rng: np.random.Generator) -> dict[str, Any]:
        sizes = np.broadcast_to(self.rows.sum(1, keepdims=True), self.rows.shape)
        own = slice(1, 2) if self.rows.shape[1] == 2 else slice(None)  # the other class's rates mirror these
        true_and_false_positives = np.hstack([self.hits[:, own], (self.answers - self.hits)[:, own]])
        positives_and_negatives = np.hstack([self.rows[:, own], (sizes - self.rows)[:, own]])
        odds = _widest_gap(true_and_false_positives, positives_and_negatives, min_cell, rng)
        parity = _widest_gap(self.answers[:, own], sizes[:, own], min_cell, rng)
        return _estimate("equalized_odds_gap", odds) | _estimate("demographic_parity_gap", parity)


def measure(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: list[str],
    groupings: Mapping[str, Grouping],
    *,
    min_cell: int,
    seed: int,
) -> dict[str, Any]:
    """`scores` are `[rows, classes]` probabilities or their logarithms. The last grouping is the finest."""
    rng, predictions = np.random.default_rng(seed), scores.argmax(1)
    tallies = {name: _Tally(grouping, labels, predictions, len(classes)) for name, grouping in groupings.items()}
    groups = [
        {"by": by, "group": name}
        | _accuracy(tallies[by].hits[code].sum(), tallies[by].rows[code].sum(), min_cell)
        | _estimate("map", _mean_average_precision(scores[codes == code], labels[codes == code], rng))
        for by, (codes, names) in groupings.items()
        for code, name in enumerate(names)
    ]
    gaps = {by: tally.gaps(min_cell, rng) for by, tally in tallies.items()}
    finest = list(groupings)[-1]
    tally = tallies[finest]
    cells = [
        {"label": classes[label], "group": name} | _accuracy(tally.hits[code, label], tally.rows[code, label], min_cell)
        for label in (range(len(classes)) if len(classes) <= _MAX_LISTED_CLASSES else np.unique(labels))
        for code, name in enumerate(groupings[finest].names)
    ]
    ranked = tally.rows >= min_cell
    rates = _rates(tally.hits[ranked], tally.rows[ranked], rng) if ranked.any() else None
    worst = min((cell for cell in cells if cell["status"] == "ranked"), key=lambda cell: cell["accuracy"], default=None)
    overall = _accuracy((predictions == labels).sum(), len(labels), min_cell)
    return (
        {key: overall[key] for key in ("accuracy", "accuracy_interval", "error_rate")}
        | _estimate("worst_group_accuracy", None if rates is None else rates.min(1))
        | _estimate("balanced_accuracy", None if rates is None else rates.mean(1))
        | _estimate("map", _mean_average_precision(scores, labels, rng))
        | gaps[finest]
        | {"worst_cell": worst, "gaps": gaps, "groups": groups, "cells": cells}
    )
