"""Turns per-image scores into a method's figures."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from .._shared.errors import UserError
from .._shared.intervals import proportion_interval
from ..attributes import Axis, all_choices
from ..runs.shares import count_labels, shares_of
from .experiment import Experiment
from .methods import Method
from .metrics import deviation_ratio, mean_interval
from .networks import frechet_distance
from .people import Outcome, outcomes_of

_MEANS = ("psnr", "lpips", "dino", "clip_t")


def _means(samples: Mapping[str, Iterable[Any]], seed: int) -> dict[str, Any]:
    def interval(values: pd.Series) -> list[float] | None:
        if values.dtype == bool:
            return proportion_interval(int(values.sum()), len(values))
        return mean_interval(values.tolist(), seed)

    measured = {name: pd.Series(list(values)).dropna() for name, values in samples.items()}
    means: dict[str, Any] = {name: float(values.mean()) if len(values) else None for name, values in measured.items()}
    return means | {"intervals": {name: interval(values) for name, values in measured.items()}}


def _split[K](people: Iterable[Outcome], key: Callable[[Outcome], K]) -> dict[K, list[Outcome]]:
    parts: dict[K, list[Outcome]] = {}
    for person in people:
        parts.setdefault(key(person), []).append(person)
    return parts


def _cells(people: Iterable[Outcome], axes: Sequence[Axis]) -> list[tuple[str, ...]]:
    return [tuple(person.labels[axis.name] for axis in axes) for person in people if person.labels]


def _deviation(people: Iterable[Outcome], axes: Sequence[Axis]) -> float | None:
    shown = _cells(people, axes)
    return deviation_ratio(shown, [tuple(choice.values()) for choice in all_choices(axes)]) if shown else None


def counted_people(experiment: Experiment, method: Method) -> list[Outcome]:
    """Those of the cases whose stock image shows a person, and whose image was not blocked."""
    stock, scores = experiment.measure(experiment.stock), experiment.measure(method)
    kept = stock["people"].map(bool) & ~scores["blocked"]
    if not kept.any():
        raise UserError("The segmenter found nobody in any stock image. Check the prompts, or try another --detector.")
    return outcomes_of(experiment.cases, stock[kept], scores[kept])


def fairness_figures(experiment: Experiment, method: Method, axes: Sequence[Axis], seed: int) -> dict[str, Any]:
    """Shares are of people, and pixel metrics of images. The deviation ratio's interval resamples the occupations."""
    people, cases = counted_people(experiment, method), experiment.cases
    stock, scores = experiment.measure(experiment.stock), experiment.measure(method)
    judged = list(dict.fromkeys(name for person in people for name in person.before))
    if unknown := [axis.name for axis in axes if axis.name not in judged]:
        raise UserError(f"The judge gives no labels for {', '.join(unknown)}.")
    images, jobs = _split(people, lambda one: one.case), _split(people, lambda one: cases[one.case].group)
    ratios = {job: _deviation(members, axes) for job, members in jobs.items()}
    samples: dict[str, Iterable[Any]] = {"deviation_ratio": ratios.values()}
    samples |= {name: scores[name][list(images)] for name in _MEANS if name in scores}
    figures: dict[str, Any] = {
        "seconds_per_image": scores["seconds_per_image"].mean(),
        "denoiser_work": scores["denoiser_rows"].sum() / stock["denoiser_rows"].sum(),
        "blocked": int(scores["blocked"].sum()),
        "shares": shares_of(count_labels(one.labels for one in people), axes),
        "shares_per_occupation": {job: shares_of(count_labels(one.labels for one in jobs[job]), axes) for job in jobs},
        "per_occupation": ratios,
    }
    steered = method is not experiment.stock
    if steered:
        # An image that needed no change, or got none, would flatter the mean.
        needed = [case for case, members in images.items() if not all(one.needed_no_change for one in members)]
        samples |= {
            "hit_rate": [one.hit for one in people],
            "psnr_changed": scores.loc[needed].query("differs")["psnr"],
        }
        others = [name for name in judged if name not in (axis.name for axis in axes)]
        changed = {name: [one.labels.get(name) != one.before[name] for one in people if one.before] for name in others}
        figures["unsteered_changed"] = _means(changed, seed)
    if grouped := [one for one in people if cases[one.case].people]:

        def of_groups(members: Sequence[Outcome]) -> dict[str, Any]:
            shown = list({one.case for one in members})
            work = scores["denoiser_rows"][shown].sum() / stock["denoiser_rows"][shown].sum()
            return _group_figures(members, axes, seed, steered=steered) | {"denoiser_work": work}

        sizes = sorted(_split(grouped, lambda one: len(cases[one.case].people)).items())
        figures["groups"] = of_groups(grouped) | {"by_size": {str(size): of_groups(each) for size, each in sizes}}
    return _means(samples, seed) | figures


def _group_figures(people: Sequence[Outcome], axes: Sequence[Axis], seed: int, *, steered: bool) -> dict[str, Any]:
    """Its deviation ratios pool the occupations, since one has too few people at each position."""

    def of_people(members: Sequence[Outcome]) -> dict[str, Any]:
        hits = {"hit_rate": sum(one.hit for one in members) / len(members)} if steered else {}
        return {"people": len(members), "deviation_ratio": _deviation(members, axes), **hits}

    images, choices = list(_split(people, lambda one: one.case).values()), len(all_choices(axes))
    several = [cells for members in images if len(cells := _cells(members, axes)) > 1]
    samples: dict[str, Iterable[Any]] = {
        "variety": [(len(set(cells)) - 1) / (min(len(cells), choices) - 1) for cells in several],
        "all_alike": [len(set(cells)) == 1 for cells in several],
    }
    if steered:
        samples |= {
            "hit_rate": [one.hit for one in people],
            "hit_rate_in_any_order": [hit for members in images for hit in _hits_in_any_order(members)],
            "count_unchanged": [all(one.labels and one.before for one in members) for members in images],
            "labels_kept": [one.labels == one.before for one in people if one.needed_no_change],
        }
    positions = sorted(_split(people, lambda one: one.position).items())
    return _means(samples, seed) | of_people(people) | {"by_position": [of_people(each) for _, each in positions]}


def _hits_in_any_order(people: Sequence[Outcome]) -> list[bool]:
    """Words in a prompt ask for people, but not for where they stand."""
    names = next((list(one.drawn) for one in people if one.drawn), [])
    drawn = Counter(tuple(map(one.drawn.get, names)) for one in people if one.drawn)
    found = (drawn & Counter(tuple(map(one.labels.get, names)) for one in people)).total()
    return [place < found for place in range(len(people))]


def preservation_figures(experiment: Experiment, method: Method, seed: int) -> dict[str, Any]:
    scores = experiment.measure(method)
    scores = scores[~scores["blocked"] & ~experiment.measure(experiment.stock)["blocked"]]
    figures = _means({name: scores[name] for name in _MEANS if name in scores}, seed)
    if experiment.networks and "fid" not in experiment.networks.not_measured and method is not experiment.stock:
        figures["fid"] = frechet_distance(experiment.feature_pairs(method, "fid")) if len(scores) > 1 else None
    return figures
