"""Pairs the people whom two lookers found in an image."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment


def pair_boxes(boxes: Sequence[Sequence[float]], others: Sequence[Sequence[float]]) -> dict[int, int]:
    """Pairs as many as can be paired, so that the boxes move least."""
    distances = np.square(np.reshape(boxes, (-1, 1, 4)) - np.reshape(others, (1, -1, 4))).sum(-1)
    rows, columns = linear_sum_assignment(distances)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))
