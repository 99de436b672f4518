"""How much each row weighs, and how batches are drawn."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.examples import Examples
from ..settings import MIN_CELL


def balanced_weights(examples: Examples) -> np.ndarray:
    """Row weights of mean 1 under which all labels weigh the same, and all groups within a label.

    A cell of under `MIN_CELL` rows weighs less in proportion, so that one mislabelled row cannot be a whole group.
    """
    weights = 1 / np.bincount(examples.cells).clip(MIN_CELL)[examples.cells]
    weights /= np.bincount(examples.labels, weights)[examples.labels]
    return weights / weights.mean()


def weighted_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return (F.cross_entropy(logits.float(), labels, reduction="none") * weights).mean()


class Sampler:
    """Draws rows from torch's global generator, with loss weights that make the expected loss the weighted one.

    Half of a weight (its square root) goes into how often the row is drawn. With all of it there, a few rare images
    would fill every batch and be memorised; with none, most batches would hold no rare image at all.
    """

    def __init__(self, examples: Examples, weights: np.ndarray, batch_size: int) -> None:
        self.examples = examples
        chances = torch.from_numpy(np.sqrt(weights) / np.sqrt(weights).sum())
        self.cumulative = chances.cumsum(0)
        self.loss_weights = (torch.from_numpy(weights / weights.sum()) / chances).float()
        self.batch_size = batch_size

    def draw(self) -> tuple[np.ndarray, Tensor]:
        rows = torch.searchsorted(self.cumulative[:-1], torch.rand(self.batch_size, dtype=torch.float64))
        return rows.numpy(), self.loss_weights[rows]
