"""Finds the rows that a shortcut fails on, with no group label at all."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data.examples import Examples
from ...settings import MIN_CELL

SLICES = ["the rest", "like the mistakes"]
_FOLDS = 5
_MIN_MISTAKES = 5


def weak_margins(features: Tensor, labels: np.ndarray) -> np.ndarray:
    """How much nearer each row is to its own class's mean than to another's.

    So weak a classifier follows whatever sets the classes apart most, shortcut included, and memorises nothing.
    """
    classes = torch.tensor(labels).unique(return_inverse=True)[1]
    means = features.new_zeros(int(classes.max()) + 1, features.shape[1]).index_add(0, classes, features)
    distances = torch.cdist(features, means / classes.bincount()[:, None]).square()
    return (
        distances.scatter(1, classes[:, None], torch.inf).amin(1) - distances.gather(1, classes[:, None])[:, 0]
    ).numpy()


def hardest_rows(features: Tensor, labels: np.ndarray, share: float) -> np.ndarray:
    """A mask of that share of each class. It holds enough rows to make a cell, but never over a quarter."""
    ranks = pd.Series(weak_margins(features, labels)).groupby(labels).rank(method="first").to_numpy()
    sizes = np.bincount(labels)[labels]
    return ranks <= np.minimum(np.maximum(share * sizes, MIN_CELL), sizes / 4)


def with_slices(examples: Examples, features: Tensor, wrong: np.ndarray) -> Examples:
    """Each label's rows, parted by whether they lie nearer the mean of the wrong rows or that of the right ones.

    The means leave out the row itself and its person, so its own outcome does not decide its slice.
    """
    folds, codes = np.unique(examples.units, return_inverse=True)[1] % _FOLDS, np.zeros(len(examples), int)
    for label in np.unique(examples.labels):
        own = np.flatnonzero(examples.labels == label)
        for fold in range(_FOLDS):
            placed, others = own[folds[own] == fold], own[folds[own] != fold]
            sides = others[~wrong[others]], others[wrong[others]]
            if len(placed) and min(map(len, sides)) >= _MIN_MISTAKES:
                means = torch.stack([features[side].mean(0) for side in sides])
                codes[placed] = torch.cdist(features[placed], means).argmin(1).numpy()
    return examples.with_model_labels(codes, SLICES, "from a model's mistakes")
