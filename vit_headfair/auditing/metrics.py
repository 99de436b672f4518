"""Every figure of an audit, overall and by group, with 95% intervals. Sees only arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from efa_diffusers._shared.intervals import proportion_bounds

from ..data.examples import Grouping
from ..tasks import MISSING
from .answers import Answers
from .estimates import Estimate, average, difference_entry, entry, mean_of, normal_entry, ranking, share_entry
from .rates import Rates, Tally, gaps, over_cells, tallies

CALIBRATION_BINS = 10
MAX_MATRIX_CLASSES = 250
_SHARES = ("accuracy", "auroc", "map")
Figures = dict[str, Any]


def _forecasts(answers: Answers, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[rows, questions]`: the probability of the positive answer, or of the given one among many, and its outcome."""
    if answers.width == 2:
        return probabilities[:, :, answers.positive], answers.labels == answers.positive
    return np.take_along_axis(probabilities, answers.decisions[..., None], 2)[
        ..., 0
    ], answers.labels == answers.decisions


def _bins(forecasts: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], forecasts)


def _mean_over_questions(values: np.ndarray, answers: Answers) -> Estimate | None:
    return average(list(map(mean_of, values.T, answers.known.T, strict=True)))


def _calibration(answers: Answers, probabilities: np.ndarray | None) -> dict[str, Estimate | None]:
    names = ("brier", "calibration_error", "mean_probability")
    if probabilities is None:
        return dict.fromkeys(names)
    forecasts, outcomes = _forecasts(answers, probabilities)
    surprise, bins = (outcomes - forecasts) * answers.known, _bins(forecasts)
    of_truth = np.take_along_axis(probabilities, answers.labels[..., None], 2)[..., 0]
    brier = surprise**2 if answers.width == 2 else np.square(probabilities).sum(2) - 2 * of_truth + 1
    bins += CALIBRATION_BINS * np.arange(bins.shape[1])
    error = np.sign(np.bincount(bins.ravel(), surprise.ravel()))[bins] * surprise
    return {
        name: _mean_over_questions(each, answers) for name, each in zip(names, (brier, error, forecasts), strict=True)
    }


def _curve(answers: Answers, probabilities: np.ndarray) -> list[Figures]:
    forecasts, outcomes = (each[answers.known] for each in _forecasts(answers, probabilities))
    counts, said, happened = (np.bincount(_bins(forecasts), each) for each in (None, forecasts, outcomes))
    return [
        {"count": int(count), "probability": total / count, "observed": hits / count}
        for count, total, hits in zip(counts, said.tolist(), happened.tolist(), strict=True)
        if count
    ]


def _estimates(answers: Answers) -> dict[str, Estimate | None]:
    """AUROC and mAP take each class against the rest, and are the means over the classes that the rows hold."""
    totals: list[tuple[Estimate, Estimate]] = []
    if answers.scores is not None and len(answers.scores):
        places = answers.watched if answers.is_multi_label else np.unique(answers.labels)
        by_answer = np.ascontiguousarray(answers.scores.reshape(len(answers.scores), -1).T[places])
        labels, known = np.ascontiguousarray(answers.labels.T), np.ascontiguousarray(answers.known.T)
        for scores, (question, answer) in zip(
            by_answer, (divmod(place, answers.width) for place in places), strict=True
        ):
            if measured := ranking(scores, labels[question] == answer, known[question]):
                totals.append(measured)
    areas = [average([each[field] for each in totals]) for field in (0, 1)]
    accuracy = _mean_over_questions(answers.labels == answers.decisions, answers)
    return dict(zip(_SHARES, (accuracy, *areas), strict=True)) | _calibration(answers, answers.probabilities)


def _status(count: int, min_cell: int) -> Figures:
    return {"count": int(count), "status": "ranked" if count >= min_cell else "too small" if count else "empty"}


def _figures(answers: Answers) -> Figures:
    """Of one group's rows, or of all."""
    figures: Figures = {}
    for name, estimate in _estimates(answers).items():
        figures |= (share_entry if name in _SHARES else normal_entry)(name, estimate, answers.people)
    figures["error_rate"] = None if figures["accuracy"] is None else 1 - figures["accuracy"]
    tally = Tally.of(answers, Grouping(np.zeros(len(answers.labels), int), [""]))
    watched = answers.watched
    figures |= tally.entries((0, watched if answers.width == 2 else watched[tally.sensitivity.counts[0] > 0]))
    outcomes = answers.labels == (answers.positive if answers.width == 2 else answers.decisions)
    figures |= share_entry("observed_rate", _mean_over_questions(outcomes, answers), answers.people)
    figures["calibration_curve"] = None if answers.probabilities is None else _curve(answers, answers.probabilities)
    if answers.uncalibrated is not None:
        figures["uncalibrated"] = {"calibration_curve": _curve(answers, answers.uncalibrated)}
        for name, estimate in _calibration(answers, answers.uncalibrated).items():
            figures["uncalibrated"] |= normal_entry(name, estimate, answers.people)
    figures["confusion_matrix"] = None
    if not answers.is_multi_label and (width := answers.width) <= MAX_MATRIX_CLASSES:
        pairs = np.bincount((answers.labels * width + answers.decisions).ravel(), minlength=width**2)
        figures["confusion_matrix"] = pairs.reshape(width, width).tolist()
    return figures


def _groups(answers: Answers) -> Iterator[tuple[Figures, np.ndarray]]:
    for by, (codes, names) in answers.groupings.items():
        order = np.argsort(codes, kind="stable")
        edges = np.searchsorted(codes[order], np.arange(MISSING + 1, len(names) + 1))
        for name, rows in zip(names, np.split(order, edges)[1:], strict=False):
            yield {"by": by, "group": name}, rows


def _cells(answers: Answers, tally: Tally, min_cell: int) -> list[Figures]:
    alarms = tally.false_alarms
    rates = {
        "accuracy": tally.sensitivity,
        "specificity": alarms._replace(hits=alarms.counts - alarms.hits),
        "ppv": tally.precision,
    }
    bounds = {
        name: proportion_bounds(each.hits * each.worth, each.counts * each.worth).tolist()
        for name, each in rates.items()
    }

    def figure(name: str, each: Rates, group: int, label: int) -> Figures:
        count = each.counts[group, label]
        return entry(name, each.hits[group, label] / count if count else None, bounds[name][group][label])

    cells = []
    for label in np.flatnonzero(tally.sensitivity.counts.any(0)).tolist():
        for group, name in enumerate(list(answers.groupings.values())[-1].names):
            cell: Figures = {"label": answers.names[label], "group": name} | _status(
                tally.sensitivity.counts[group, label], min_cell
            )
            for rate, each in rates.items():
                cell |= figure(rate, each, group, label)
            cells.append(cell | {"error_rate": 1 - cell["accuracy"] if cell["count"] else None})
    return cells


def measure(answers: Answers, *, min_cell: int, seed: int) -> Figures:
    rng, counts = np.random.default_rng(seed), {by: tallies(by, answers) for by in answers.groupings}
    finest = list(counts)[-1]
    by_column = {by: gaps(each, answers, min_cell, rng) for by, each in counts.items()}
    cells = _cells(answers, counts[finest][0], min_cell)
    ranked = [cell for cell in cells if cell["status"] == "ranked"]
    results = _figures(answers) | over_cells(counts[finest], min_cell, rng) | by_column[finest]
    results |= {
        "worst_cell": min(ranked, key=lambda cell: cell["accuracy"], default=None),
        "ranked_cells": len(ranked),
        "filled_cells": sum(cell["count"] > 0 for cell in cells),
        "gaps": by_column,
        "groups": [
            name | _status(len(rows), min_cell) | _figures(answers.take(rows)) for name, rows in _groups(answers)
        ],
        "cells": cells,
    }
    if answers.is_multi_label:
        questions = {name: answers.question(index) for index, name in enumerate(answers.classes)}
        results["by_class"] = {name: measure(each, min_cell=min_cell, seed=seed) for name, each in questions.items()}
    return results


def compare(after: Answers, before: Answers, *, min_cell: int, seed: int) -> Figures:
    """After minus before, with intervals that use the two models' having answered the same rows."""

    def changes(after: Answers, before: Answers) -> Figures:
        earlier, figures = _estimates(before), Figures()
        for name, estimate in _estimates(after).items():
            figures |= difference_entry(name, estimate, earlier[name], after.people)
        return figures

    rng, counts = np.random.default_rng(seed), {by: tallies(by, after, before) for by in after.groupings}
    finest = list(counts)[-1]
    by_column = {by: gaps(each, after, min_cell, rng) for by, each in counts.items()}
    groups = [name | changes(after.take(rows), before.take(rows)) for name, rows in _groups(after)]
    return (
        changes(after, before)
        | over_cells(counts[finest], min_cell, rng)
        | by_column[finest]
        | {"gaps": by_column, "groups": groups}
    )
