"""Turns per-image scores into a method's figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._shared.errors import UserError
from .._shared.intervals import proportion_interval
from ..attributes import Axis, all_choices
from .experiment import Experiment
from .methods import Method
from .metrics import deviation_ratio, mean_interval
from .networks import frechet_distance

_MEANS = ("psnr", "lpips", "dino", "clip_t")
LABEL = "label:"


def _with_labels(scores: pd.DataFrame) -> pd.DataFrame:
    labels = pd.DataFrame([people[0]["labels"] if people else {} for people in scores["people"]], scores.index)
    return scores.join(labels.add_prefix(LABEL))


def _means(samples: dict[str, pd.Series], seed: int) -> dict[str, Any]:
    def interval(values: pd.Series) -> list[float] | None:
        if values.dtype == bool:
            return proportion_interval(int(values.sum()), len(values))
        return mean_interval(values.tolist(), seed)

    measured = {name: values.dropna() for name, values in samples.items()}
    means: dict[str, Any] = {name: float(values.mean()) if len(values) else None for name, values in measured.items()}
    return means | {"intervals": {name: interval(values) for name, values in measured.items()}}


def fairness_figures(experiment: Experiment, method: Method, axes: Sequence[Axis], seed: int) -> dict[str, Any]:
    """Over the cases whose stock image shows a person. The deviation ratio's interval resamples the occupations."""
    stock, scores = (_with_labels(experiment.measure(each)) for each in (experiment.stock, method))
    figures: dict[str, Any] = {
        "seconds_per_image": scores["seconds_per_image"].mean(),
        "denoiser_work": scores["denoiser_rows"].sum() / stock["denoiser_rows"].sum(),
        "blocked": int(scores["blocked"].sum()),
    }
    kept = stock["people"].map(bool) & ~scores["blocked"]
    if not kept.any():
        raise UserError("The segmenter found nobody in any stock image. Check the prompts, or try another --detector.")
    stock, scores = stock[kept], scores[kept].reindex(columns=scores.columns.union(stock.columns, sort=False))
    cases = [experiment.cases[index] for index in scores.index]
    steered = [LABEL + axis.name for axis in axes]
    if unknown := [axis.name for axis in axes if LABEL + axis.name not in stock]:
        raise UserError(f"The judge gives no labels for {', '.join(unknown)}.")
    shown = scores[steered].apply(tuple, axis=1)
    cells = [tuple(choice.values()) for choice in all_choices(axes)]
    by_group = shown.groupby([case.group for case in cases], sort=False).apply(
        lambda s: deviation_ratio(list(s), cells)
    )
    samples = {"deviation_ratio": by_group} | {name: scores[name] for name in _MEANS if name in scores}
    figures["per_occupation"] = by_group.to_dict()
    if method is not experiment.stock:
        drawn = np.array([[case.drawn[axis.name] for axis in axes] for case in cases], object)
        samples["hit_rate"] = (scores[steered] == drawn).all(axis=1)
        # An image that needed no change, or got none, would flatter the mean.
        samples["psnr_changed"] = scores["psnr"][(stock[steered] != drawn).any(axis=1) & scores["differs"]]
        others = [column for column in stock if column.startswith(LABEL) and column not in steered]
        figures["unsteered_changed"] = _means({c.removeprefix(LABEL): scores[c] != stock[c] for c in others}, seed)
    return _means(samples, seed) | figures


def preservation_figures(experiment: Experiment, method: Method, seed: int) -> dict[str, Any]:
    scores = experiment.measure(method)
    scores = scores[~scores["blocked"] & ~experiment.measure(experiment.stock)["blocked"]]
    figures = _means({name: scores[name] for name in _MEANS if name in scores}, seed)
    if experiment.networks and "fid" not in experiment.networks.not_measured and method is not experiment.stock:
        figures["fid"] = frechet_distance(experiment.feature_pairs(method, "fid")) if len(scores) > 1 else None
    return figures
