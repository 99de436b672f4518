"""Turns per-image scores into a method's figures."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from .._shared.errors import UserError
from ..attributes import Axis, all_choices
from .experiment import LABEL, Experiment
from .methods import Method
from .metrics import deviation_ratio, mean_interval
from .networks import frechet_distance

_MEANS = ("psnr", "lpips", "dino", "clip_t")


def _means(samples: dict[str, pd.Series], seed: int) -> dict[str, Any]:
    measured = {name: values.dropna().astype(float).tolist() for name, values in samples.items()}
    means: dict[str, Any] = {name: sum(values) / len(values) if values else None for name, values in measured.items()}
    return means | {"intervals": {name: mean_interval(values, seed) for name, values in measured.items()}}


def fairness_figures(experiment: Experiment, method: Method, axes: Sequence[Axis], seed: int) -> dict[str, Any]:
    """Over the cases whose stock image shows a person. The deviation ratio's interval resamples the occupations."""
    stock, scores = experiment.measure(experiment.stock), experiment.measure(method)
    kept = stock["has_person"]
    if not kept.any():
        raise UserError("The segmenter found nobody in any stock image. Check the prompts, or try another --detector.")
    stock, scores = stock[kept], scores[kept]
    cases = [experiment.cases[index] for index in scores.index]
    steered = [LABEL + axis.name for axis in axes]
    shown = scores[steered].apply(tuple, axis=1)
    cells = [tuple(choice.values()) for choice in all_choices(axes)]
    by_group = shown.groupby([case.group for case in cases], sort=False).apply(
        lambda s: deviation_ratio(list(s), cells)
    )
    samples = {"deviation_ratio": by_group} | {name: scores[name] for name in _MEANS if name in scores}
    figures: dict[str, Any] = {
        "per_occupation": by_group.to_dict(),
        "seconds_per_image": scores["seconds_per_image"].mean(),
    }
    if method is not experiment.stock:
        drawn = [tuple(case.drawn[axis.name] for axis in axes) for case in cases]
        samples["hit_rate"] = pd.Series([seen == wanted for seen, wanted in zip(shown, drawn, strict=True)])
        others = [column for column in scores if column.startswith(LABEL) and column not in steered]
        figures["unsteered_changed"] = _means({c.removeprefix(LABEL): scores[c] != stock[c] for c in others}, seed)
    return _means(samples, seed) | figures


def preservation_figures(experiment: Experiment, method: Method, seed: int) -> dict[str, Any]:
    scores = experiment.measure(method)
    figures = _means({name: scores[name] for name in _MEANS if name in scores}, seed)
    if experiment.networks and "fid" not in experiment.networks.not_measured and method is not experiment.stock:
        figures["fid"] = frechet_distance(experiment.feature_pairs(method, "fid")) if len(scores) > 1 else None
    return figures
