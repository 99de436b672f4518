"""Figures computed from labels and pixels alone."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.stats import bootstrap
from torch import Tensor

# Rounding to eight bits has this much error. Without a ceiling, one identical pair would make the mean infinite.
MAX_PSNR = 10 * math.log10(12 * 255**2)


def deviation_ratio(labels: Sequence[Hashable], values: Sequence[Hashable]) -> float:
    """The EFA paper's section 4.1: 0 when every value is equally common, 1 when only one appears."""
    counts, even = Counter(labels), 1 / len(values)
    return max(abs(counts[value] / len(labels) - even) for value in values) / (1 - even)


def psnr_outside(images: Tensor, references: Tensor, masks: Tensor) -> Tensor:
    """Per image, over the pixels outside the masks, for images from 0 to 1. NaN where the mask covers everything."""
    error = (images - references).square().mean(1).masked_fill(masks, math.nan).nanmean((1, 2))
    return (-10 * error.log10()).clamp(max=MAX_PSNR)


def mean_interval(values: Sequence[float], seed: int) -> list[float] | None:
    """A 95% bootstrap interval of the mean."""
    if len(values) < 2:
        return None
    sample, rng = np.asarray(values, float), np.random.default_rng(seed)
    return [
        float(end)
        for end in bootstrap(
            [sample], np.mean, n_resamples=2000, batch=100, method="percentile", rng=rng
        ).confidence_interval
    ]
