"""The 95% interval of a proportion."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

TAILS = (0.025, 0.975)


def proportion_bounds(hits: ArrayLike, counts: ArrayLike) -> np.ndarray:
    """`[..., 2]`: Jeffreys' interval, widened to hold the measured share. A bootstrap would call 288 in 288 certain.

    The counts may be fractions, such as effective sample sizes. An empty count gives NaN.
    """
    hits, counts = (np.asarray(each, float)[..., None] for each in np.broadcast_arrays(hits, counts))
    with np.errstate(invalid="ignore", divide="ignore"):
        share = hits / counts
    low, high = np.split(betaincinv(hits + 0.5, counts - hits + 0.5, TAILS), 2, axis=-1)
    return np.concatenate([np.minimum(low, share), np.maximum(high, share)], axis=-1)


def proportion_interval(hits: float, count: float) -> list[float] | None:
    """The interval of one proportion, as `results.json` holds it. None if nothing was counted."""
    return proportion_bounds(hits, count).tolist() if count else None
