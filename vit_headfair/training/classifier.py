"""Fits the last layer on frozen features: plainly, with the groups balanced, or for the worst cell."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..data.examples import Examples
from ..fitting.linear import PENALTIES, Linear, regressions
from ..fitting.sampling import balanced_weights
from ..model.last_layer import features_and_outputs
from .offsets import worst_cell_offsets
from .run import Run
from .selection import Score

_FOLDS = 3


class Features(NamedTuple):
    """Rows, and a model's pre-logit features for them."""

    examples: Examples
    values: Tensor

    @classmethod
    def of(cls, model: nn.Module, run: Run, examples: Examples | None = None) -> Features:
        examples = run.sample if examples is None else examples
        values = run.over_rows(model, examples, lambda batch: features_and_outputs(model, batch.images)[0], "features")
        return cls(examples, values.double())

    def split(self, name: str) -> Features:
        return self.take(self.examples.in_split(name))

    def take(self, rows: np.ndarray) -> Features:
        return Features(self.examples.take(rows), self.values[torch.tensor(rows)])

    def balanced_regressions(self) -> Iterator[Linear]:
        return regressions(self.values, self.examples.labels, balanced_weights(self.examples))

    def score(self, classifier: Linear) -> Score:
        return Score.of(classifier(self.values), self.examples)


def _for_each_question(features: Features, fit: Callable[[Features], Linear]) -> Linear:
    """The last layer whose decisions are those of one plain softmax classifier for each of the task's questions."""
    task = features.examples.task
    fits = [
        fit(Features(question, features.values[torch.tensor(rows)])) for rows, question in features.examples.questions()
    ]
    weight, bias = (torch.stack(parts) for parts in zip(*fits, strict=True))
    return Linear(task.as_outputs(weight.permute(2, 0, 1), is_offset=False).T, task.as_outputs(bias[None])[0])


def plain_classifier(features: Features, training: Examples) -> Linear:
    """What ordinary training on all of `training` would give, with the penalty chosen by accuracy."""
    sizes = (np.bincount(question.cells) for _, question in training.questions())

    def fit(features: Features) -> Linear:
        (examples, values), validation = features.split("train"), features.split("val")
        weights = next(sizes)[examples.cells] / np.bincount(examples.cells)[examples.cells]
        return max(
            regressions(values, examples.labels, weights),
            key=lambda fit: (fit(validation.values).argmax(1).numpy() == validation.examples.labels).mean(),
        )

    # Ordinary training knows nothing of the threshold.
    task = replace(features.examples.task, threshold=0.5)
    return _for_each_question(features._replace(examples=replace(features.examples, task=task)), fit)


def balanced_classifier(features: Features) -> Linear:
    return _for_each_question(
        features, lambda each: max(each.split("train").balanced_regressions(), key=each.split("val").score)
    )


def final_classifier(
    features: Features,
    *,
    learn_from_validation: bool,
    fit_question: Callable[[Features, int], tuple[Linear, Tensor]] | None = None,
) -> tuple[Linear, Tensor]:
    """A balanced classifier with its offsets set for the worst cell, and its outputs on the validation rows.

    In a rare cell the validation rows may outnumber the training rows, so they are worth learning from. The outputs
    are then cross-validated: each comes from a fit that did not see its row, nor another of the same person.
    """
    validation, held_out_logits = features.examples.split("val"), []

    def fit(question: Features) -> Linear:
        classifier, logits = (fit_question or _for_worst_cell)(question, _FOLDS if learn_from_validation else 1)
        held_out_logits.append(logits)
        return classifier

    classifier = _for_each_question(features, fit)
    logits = torch.zeros(*validation.answers.shape, held_out_logits[0].shape[1])
    for index, (rows, _) in enumerate(validation.questions()):
        logits[torch.tensor(rows), index] = held_out_logits[index]
    return classifier, validation.task.as_outputs(logits)


def validation_folds(features: Features, folds: int) -> np.ndarray:
    """A fold for each validation row, the same for all of a person's, and -1 for the training rows."""
    validation, fold_of = features.examples.split("val"), np.full(len(features.values), -1)
    units, order = validation.units, np.lexsort((validation.units, validation.cells))
    fold_of[features.examples.in_split("val")] = pd.Index(pd.unique(units[order])).get_indexer(units) % folds
    return fold_of


def _for_worst_cell(features: Features, folds: int) -> tuple[Linear, Tensor]:
    validation, fold_of = features.split("val"), validation_folds(features, folds)
    logits = torch.zeros(len(PENALTIES), len(validation.values), len(features.examples.classes))
    for fold in range(folds):
        fits = list(features.take(fold_of != fold).balanced_regressions())
        held_out = torch.tensor(fold_of[fold_of >= 0] == fold)
        logits[:, held_out] = torch.stack([fit(validation.values[held_out]) for fit in fits]).float()
    if folds > 1:
        fits = list(features.balanced_regressions())
    offsets, risks = zip(*(worst_cell_offsets(each, validation.examples) for each in logits), strict=True)
    best = int(np.argmin(risks))
    return Linear(fits[best].weight, fits[best].bias + offsets[best]), logits[best] + offsets[best]
