"""Pairs each person in a method's images with their draw, and with who they were in the stock image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..runs.matching import pair_boxes
from .suites import Case

_Found = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One person. A method that loses somebody, or adds somebody, leaves one of the three sets of values empty."""

    case: int
    position: int
    """From the left, counted from 0."""
    drawn: Mapping[str, str]
    labels: Mapping[str, str]
    """What the judge sees in the method's image."""
    before: Mapping[str, str]
    """What it saw in the stock image."""

    @property
    def hit(self) -> bool:
        return shows(self.labels, self.drawn)

    @property
    def needed_no_change(self) -> bool:
        return shows(self.before, self.drawn)


def shows(labels: Mapping[str, str], drawn: Mapping[str, str]) -> bool:
    return bool(drawn) and drawn.items() <= labels.items()


def outcomes_of(cases: Sequence[Case], stock: pd.DataFrame, scores: pd.DataFrame) -> list[Outcome]:
    """From the rows of `Experiment.measure`, whose index is the case's."""
    rows = zip(scores.index, stock["people"], scores["people"], scores["steered"], strict=True)
    return [outcome for index, *found in rows for outcome in _in_image(index, cases[index], *found)]


def _in_image(index: int, case: Case, stock: _Found, own: _Found, steered: _Found | None) -> list[Outcome]:
    """`steered` holds a group's draws and boxes, if the method recorded them. Otherwise they go from left to right."""
    planned, was = dict(enumerate(case.draws)), _nearest(own, stock)
    if steered is not None:
        drawn = {new: steered[old]["drawn"] for new, old in _nearest(own, steered).items()}
    elif len(own) < min(len(stock), len(planned)):  # whoever was lost takes their draw with them
        drawn = {new: planned.get(old, {}) for new, old in was.items()}
    else:
        drawn = planned
    shown = [
        Outcome(
            case=index,
            position=place,
            drawn=drawn.get(place, {}),
            labels=person["labels"],
            before=stock[was[place]]["labels"] if place in was else {},
        )
        for place, person in enumerate(own)
    ]
    lost = [
        Outcome(case=index, position=place, drawn=planned.get(place, {}), labels={}, before=person["labels"])
        for place, person in enumerate(stock)
        if place not in was.values()
    ]
    return shown + lost


def _nearest(people: _Found, others: _Found) -> dict[int, int]:
    return pair_boxes([person["box"] for person in people], [person["box"] for person in others])
