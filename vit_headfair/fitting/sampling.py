"""How much each row weighs, and how batches are drawn."""

import numpy as np

from ..data.examples import Examples
from ..settings import MIN_CELL


def balanced_weights(examples: Examples) -> np.ndarray:
    """Row weights of mean 1 under which all labels weigh the same, and all groups within a label.

    A cell of under `MIN_CELL` rows weighs less in proportion, so that one mislabelled row cannot be a whole group.
    """
    weights = 1 / np.bincount(examples.cells).clip(MIN_CELL)[examples.cells]
    weights /= np.bincount(examples.labels, weights)[examples.labels]
    return weights / weights.mean()


def answer_weights(examples: Examples) -> np.ndarray:
    """`[rows, questions]`: each question is balanced by itself. An answer that is not known weighs nothing."""
    weights = np.zeros(examples.answers.shape)
    for index, (rows, question) in enumerate(examples.questions()):
        if len(question):
            weights[rows, index] = balanced_weights(question) / rows.mean()
    return weights


class Sampler:
    """Draws rows, with loss weights that make the expected loss the weighted one.

    Half of a weight (its square root) goes into how often the row is drawn. With all of it there, a few rare images
    would fill every batch and be memorised; with none, most batches would hold no rare image at all.
    """

    def __init__(self, examples: Examples, weights: np.ndarray, batch_size: int) -> None:
        """`weights` has an entry for each row, or for each row and question."""
        self.examples, self.batch_size = examples, batch_size
        by_row = weights.reshape(len(weights), -1).mean(1)
        chances = np.sqrt(by_row) / np.sqrt(by_row).sum()
        self.cumulative = chances.cumsum()
        self.loss_weights = (weights.T / by_row.sum() / chances.clip(1e-30)).T.astype(np.float32)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return np.searchsorted(self.cumulative[:-1], rng.random(self.batch_size), "right")
