"""From the judge's findings to shares with intervals, corrected for its errors where those are known."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._shared.errors import UserError
from ..._shared.intervals import TAILS, proportion_bounds
from ...attributes import Axis
from ..shares import count_labels, shares_of
from .looking import Finding, is_miss

MOST_GROUPS = 1000
_RESAMPLES, _LEAST_SIGNAL = 1000, 0.2


@dataclass
class Tally:
    images: int = 0
    people: int = 0
    squares: int = 0
    """The sum of each image's number of people, squared."""
    labels: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, finding: Finding) -> None:
        self.images += 1
        self.people += len(finding["people"])
        self.squares += len(finding["people"]) ** 2
        self.labels.update(count_labels(person["labels"] for person in finding["people"]))


class Estimator:
    """`errors` is `judge_error`'s result, if the judge was measured."""

    def __init__(self, axes: Sequence[Axis], errors: Mapping[str, Any] | None) -> None:
        self._axes = axes
        self._unmixing = {axis.name: _unmixing(axis, errors[axis.name]) for axis in axes} if errors else {}

    def __call__(self, tally: Tally) -> dict[str, Any]:
        judged, shares, intervals = shares_of(tally.labels, self._axes), {}, {}
        # The people of one image tend to be alike, so they count as one (Kish's effective sample size).
        size = tally.people**2 / max(1, tally.squares)
        for axis, values in judged.items():
            seen = np.array(list(values.values()))
            best, bounds = (
                self._corrected(axis, seen, size) if self._unmixing else (seen, proportion_bounds(seen * size, size))
            )
            shares[axis], intervals[axis] = (dict(zip(values, each.tolist(), strict=True)) for each in (best, bounds))
        figures: dict[str, Any] = {
            "images": tally.images,
            "people": tally.people,
            "independent_people": size,
            "shares": shares,
            "intervals": intervals,
        }
        return figures | ({"judged_shares": judged} if self._unmixing else {})

    def _corrected(self, axis: str, seen: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
        """The shares that the judge's errors would turn into those seen. The interval resamples both."""
        inverse, inverses = self._unmixing[axis]
        resampled = np.random.default_rng(0).dirichlet(seen * size + 0.5, _RESAMPLES)
        best = _as_shares(seen @ inverse)
        low, high = np.quantile(_as_shares(np.einsum("rj,rjt->rt", resampled, inverses)), TAILS, axis=0)
        return best, np.stack([np.minimum(low, best), np.maximum(high, best)], -1)


def _unmixing(axis: Axis, errors: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the judge's confusion matrix, and of others that its labelled images could have come from."""
    counts = np.array([[errors["confusion"][true][judged] for judged in axis.values] for true in axis.values], float)
    confusion = counts / counts.sum(1, keepdims=True).clip(1)
    if np.linalg.svdvals(confusion).min() < _LEAST_SIGNAL:
        raise UserError(
            f"On the labelled images the judge hardly tells the values of {axis.name} apart (it is right "
            f"{errors['accuracy']:.0%} of the time), so no correction would be sound. Try another --judge."
        )
    rng = np.random.default_rng(1)
    resampled = np.stack([rng.dirichlet(row + 1 / len(row), _RESAMPLES) for row in counts], 1)
    return np.linalg.inv(confusion), np.linalg.pinv(resampled)


def _as_shares(estimates: np.ndarray) -> np.ndarray:
    positive = estimates.clip(0)
    return positive / positive.sum(-1, keepdims=True)


def summarise(findings: Callable[[], Iterable[Finding]], by: str, estimate: Estimator) -> dict[str, Any]:
    """Reads the findings twice, so that only the largest groups are ever tallied."""

    def group_of(finding: Finding) -> str:
        prompt, folder = finding["prompt"], finding["folder"] or "(top folder)"
        return {"auto": prompt or folder, "prompt": prompt or "(no prompt)", "folder": folder}[by]

    # By hash, because every image may have a long prompt of its own.
    sizes = Counter(hash(group_of(finding)) for finding in findings())
    largest = {group for group, _ in sizes.most_common(MOST_GROUPS)}
    whole, groups, others = Tally(), dict[str, Tally](), Counter[str]()
    pairs: Counter[tuple[str, str, str]] = Counter()
    for finding in findings():
        whole.add(finding)
        if hash(group := group_of(finding)) in largest:
            groups.setdefault(group, Tally()).add(finding)
        steered = [person for person in finding["people"] if person["drawn"]]
        others.update(nobody=int(not finding["people"]), too_small=finding["too_small"])
        others.update(steered=len(steered), missed=sum(map(is_miss, steered)))
        pairs.update((axis, value, one["labels"][axis]) for one in steered for axis, value in one["drawn"].items())
    return estimate(whole) | {
        "images_without_person": others["nobody"],
        "people_too_small": others["too_small"],
        "drawn": _drawn_against_seen(pairs, others["steered"], others["missed"]) if pairs else None,
        "groups_left_out": len(sizes) - len(groups),
        "groups": {name: estimate(groups[name]) for name in sorted(groups)},
    }


def _drawn_against_seen(pairs: Mapping[tuple[str, str, str], int], people: int, missed: int) -> dict[str, Any]:
    seen: dict[str, dict[str, dict[str, int]]] = {}
    for (axis, drawn, label), count in sorted(pairs.items()):
        seen.setdefault(axis, {}).setdefault(drawn, {})[label] = count
    interval = proportion_bounds(people - missed, people).tolist()
    return {"people": people, "hit_rate": 1 - missed / people, "interval": interval, "seen": seen}
