"""Counts by group and label, and the rates, minima and gaps that follow from them.

The gaps are fairlearn's, taken one class against the rest, for the worst class. Unlike there, a rate with no rows
under it is not counted as zero.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from efa_diffusers._shared.intervals import TAILS, proportion_interval

from ..data.examples import Grouping
from ..tasks import MISSING
from .answers import Answers
from .estimates import entry

_DRAWS, _MAX_DRAWN = 1000, 5_000_000


class Rates(NamedTuple):
    """`[groups, labels]` counts."""

    hits: np.ndarray
    counts: np.ndarray
    worth: np.ndarray
    """What a row is worth: less than 1 where people have several."""

    def part(self, index: Any) -> Rates:
        return Rates(self.hits[index], self.counts[index], np.broadcast_to(self.worth, self.counts.shape)[index])

    def mean_entry(self, name: str) -> dict[str, Any]:
        """The mean of the rates that have rows."""
        hits, counts, worth = self.part(self.counts > 0)
        if not len(counts):
            return entry(name, None)
        value, smoothed = float((hits / counts).mean()), (hits + 0.5) / (counts + 1)
        spread = smoothed * (1 - smoothed)
        count = smoothed.mean() * (1 - smoothed.mean()) * len(counts) ** 2 / (spread / (counts * worth)).sum()
        return entry(name, value, proportion_interval(value * count, count))


@dataclass(frozen=True)
class Tally:
    sensitivity: Rates
    """Of the rows that have a label, those that got it. This is a cell's accuracy."""
    false_alarms: Rates
    selection: Rates
    precision: Rates

    @classmethod
    def of(cls, answers: Answers, grouping: Grouping) -> Self:
        groups, (width, labels) = len(grouping.names), (answers.width, len(answers.names))
        counted = answers.known & (grouping.codes != MISSING)[:, None]
        first = grouping.codes[:, None] * labels + np.arange(answers.labels.shape[1]) * width

        def count(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return np.bincount((first + column)[rows], minlength=groups * labels).reshape(groups, labels)

        right = answers.labels == answers.decisions
        rows, hits = count(answers.labels, counted), count(answers.labels, counted & right)
        given = count(answers.decisions, counted & (answers.decisions != MISSING))
        sizes = rows.reshape(groups, -1, width).sum(2).repeat(width, 1)
        in_cell = in_group = alike = np.ones((groups, 1))
        if answers.people is not None:
            people, cells = (
                np.broadcast_to(answers.people[:, None], counted.shape)[counted],
                (first + answers.labels)[counted],
            )
            correlation = _correlation(cells, people, right[counted])
            repeats = _rows_per_person(cells, people, groups * labels).reshape(groups, labels)
            group_repeats = (
                _rows_per_person(cells // width, people, groups * labels // width).reshape(groups, -1).repeat(width, 1)
            )
            in_cell, in_group = (1 / (1 + (each - 1) * correlation) for each in (repeats, group_repeats))
            alike = 1 / group_repeats  # a person's rows mostly share their label too
        return cls(
            Rates(hits, rows, in_cell),
            Rates(given - hits, sizes - rows, in_group),
            Rates(given, sizes, alike),
            Rates(hits, given, alike),
        )

    def entries(self, index: Any) -> dict[str, Any]:
        alarms = self.false_alarms.part(index)
        return (
            self.sensitivity.part(index).mean_entry("sensitivity")
            | alarms._replace(hits=alarms.counts - alarms.hits).mean_entry("specificity")
            | self.precision.part(index).mean_entry("ppv")
        )


def _rows_per_person(cells: np.ndarray, people: np.ndarray, count: int) -> np.ndarray:
    pairs, sizes = np.unique(cells * (people.max(initial=0) + 1) + people, return_counts=True)
    squares = np.bincount(pairs // (people.max(initial=0) + 1), sizes**2, count)
    return (squares / np.bincount(cells, minlength=count).clip(1)).clip(1)


def _correlation(cells: np.ndarray, people: np.ndarray, right: np.ndarray) -> float:
    """Between two rows of one person in one cell, of being right. It is 1 where nothing shows it to be less."""
    errors = right - (np.bincount(cells, right) / np.bincount(cells).clip(1))[cells]
    pair = np.unique(cells * (people.max(initial=0) + 1) + people, return_inverse=True)[1]
    most = errors**2 @ (np.bincount(pair)[pair] - 1)
    return float(np.clip((np.square(np.bincount(pair, errors)).sum() - errors @ errors) / most, 0, 1)) if most else 1.0


def _draws(rates: list[Rates], rng: np.random.Generator) -> np.ndarray:
    """`[models, 1 + draws, rates]`: the measured rates, then draws from their Jeffreys posteriors.

    Two models come with a third set of counts, of the hits that they share, and are drawn together.
    """
    hits, counts, worth = rates[0]
    shape = (int(np.clip(_MAX_DRAWN // len(hits), 100, _DRAWS)), len(hits))
    if len(rates) == 1:
        return np.vstack([hits / counts, rng.beta(hits * worth + 0.5, (counts - hits) * worth + 0.5, shape)])[None]
    other, shared = rates[1].hits, rates[2].hits
    kinds = (shared, hits - shared, other - shared, counts - hits - other + shared)
    drawn = np.stack([rng.gamma(kind * np.minimum(worth, rates[1].worth) + 0.25, size=shape) for kind in kinds])
    own = (drawn[0] + drawn[1:3]) / drawn.sum(0)
    return np.concatenate([np.stack([hits, other])[:, None] / counts, own], 1)


def _drawn_entry(name: str, values: np.ndarray | None) -> dict[str, Any]:
    """From `[models, 1 + draws]`. Two models give the first one's lead."""
    if values is None:
        return entry(name, None)
    figure = values[0] - values[1:].sum(0)
    return entry(name, figure[0], np.quantile(figure[1:], TAILS))


def tallies(grouping: str, answers: Answers, before: Answers | None = None) -> list[Tally]:
    """What `over_cells` and `gaps` take: one model's counts or, for a difference, also the other's and the shared."""
    sides = [answers]
    if before:
        agreed = np.where(answers.decisions == before.decisions, answers.decisions, MISSING)
        sides += [before, replace(answers, decisions=agreed)]
    return [Tally.of(side, answers.groupings[grouping]) for side in sides]


def over_cells(counts: list[Tally], min_cell: int, rng: np.random.Generator) -> dict[str, Any]:
    """The lowest and the mean accuracy. Neither is given if most cells are too small, since it would speak for few."""
    rows = counts[0].sensitivity.counts
    ranked = rows >= min_cell
    drawn = None
    if ranked.sum() >= max(2, (rows > 0).sum() / 2):
        drawn = _draws([each.sensitivity.part(ranked) for each in counts], rng)
    return _drawn_entry("worst_group_accuracy", None if drawn is None else drawn.min(2)) | _drawn_entry(
        "balanced_accuracy", None if drawn is None else drawn.mean(2)
    )


def gaps(counts: list[Tally], answers: Answers, min_cell: int, rng: np.random.Generator) -> dict[str, Any]:
    def widest(rate: str) -> dict[int, np.ndarray]:
        """For each label that two groups have enough rows for, the largest difference between groups."""
        enough = getattr(counts[0], rate).counts >= min_cell
        return {
            label: np.ptp(_draws([getattr(each, rate).part((enough[:, label], label)) for each in counts], rng), axis=2)
            for label in answers.watched
            if enough[:, label].sum() > 1 and counts[0].sensitivity.counts[:, label].any()
        }

    def worst(differences: list[np.ndarray]) -> np.ndarray | None:
        draws = min((each.shape[1] for each in differences), default=0)
        return np.max([each[:, :draws] for each in differences], axis=0) if differences else None

    found, alarms = widest("sensitivity"), widest("false_alarms")
    tally = counts[0]
    lacking = (tally.selection.counts >= min_cell) & (
        (tally.sensitivity.counts == 0) | (tally.false_alarms.counts == 0)
    )
    # Among many classes some group always lacks one. Between two, its odds cannot be compared at all.
    comparable = [label for label in found if label in alarms and not (answers.width == 2 and lacking[:, label].any())]
    odds = [each[label] for label in comparable for each in (found, alarms)]
    is_whole = answers.width > 2 or len(comparable) == len(answers.watched)
    return (
        _drawn_entry("equalized_odds_gap", worst(odds) if is_whole else None)
        | _drawn_entry("demographic_parity_gap", worst(list(widest("selection").values())))
        | _drawn_entry("true_positive_rate_gap", worst(list(found.values())))
        | _drawn_entry("false_positive_rate_gap", worst(list(alarms.values())))
    )
