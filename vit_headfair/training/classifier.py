"""Fits the last layer on frozen features: plainly, with the groups balanced, or for the worst cell."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.batches import Batch
from ..data.examples import Examples
from ..fitting.sampling import balanced_weights
from ..model.vit import HeadFairViT
from .offsets import worst_cell_offsets
from .run import Run
from .selection import Score

MAX_ROWS = 16_384
_INVERSE_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)
_FOLDS = 3


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias

    def put_in(self, model: HeadFairViT) -> None:
        for layer in classifier_layers(model):
            layer.load_state_dict(self._asdict())


def classifier_layers(model: HeadFairViT) -> list[nn.Linear]:
    layers = model.get_classifier()
    return list(layers) if isinstance(layers, tuple) else [layers]  # a distilled model averages two


def pre_logits(model: HeadFairViT, batch: Batch) -> Tensor:
    return model.forward_head(model.forward_features(batch.images), pre_logits=True)


def regressions(features: Tensor, labels: np.ndarray, weights: np.ndarray) -> Iterator[Linear]:
    """Logistic regressions, from the strongest penalty to the weakest."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and serving a model never needs it
    from sklearn.linear_model import LogisticRegression

    centre, scale = features.mean(0), features.var(0).mean().sqrt().clamp_min(1e-12)
    inputs = ((features - centre) / scale).numpy()
    regression = LogisticRegression(max_iter=300, warm_start=True)
    for inverse_penalty in _INVERSE_PENALTIES:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(C=inverse_penalty).fit(inputs, labels, weights / weights.mean())
        weight = torch.tensor(regression.coef_) / scale
        bias = torch.tensor(regression.intercept_) - weight @ centre
        if len(weight) == 1:  # scikit-learn gives one logit for two classes
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        yield Linear(weight, bias)


class Features(NamedTuple):
    """Rows, and a model's pre-logit features for them."""

    examples: Examples
    values: Tensor

    @classmethod
    def of(cls, model: HeadFairViT, run: Run) -> Features:
        """The validation rows, and a sample of training rows from every cell."""
        sample = run.training.take(run.training.at_most(max(MAX_ROWS, 8 * model.num_classes), run.settings.seed))
        examples = sample.joined(run.validation)
        return cls(
            examples, run.over_rows(model, examples, lambda batch: pre_logits(model, batch), "features").double()
        )

    def split(self, name: str) -> Features:
        return self.take(self.examples.in_split(name))

    def take(self, rows: np.ndarray) -> Features:
        return Features(self.examples.take(rows), self.values[rows])

    def balanced_regressions(self) -> Iterator[Linear]:
        return regressions(self.values, self.examples.labels, balanced_weights(self.examples))

    def score(self, classifier: Linear) -> Score:
        return Score.of(classifier(self.values), self.examples)


def plain_classifier(features: Features, cell_sizes: np.ndarray) -> Linear:
    """What ordinary training would give on rows whose cells have these sizes, with the penalty chosen by accuracy."""
    (examples, values), validation = features.split("train"), features.split("val")
    weights = cell_sizes[examples.cells] / np.bincount(examples.cells)[examples.cells]
    return max(
        regressions(values, examples.labels, weights),
        key=lambda fit: (fit(validation.values).argmax(1).numpy() == validation.examples.labels).mean(),
    )


def balanced_classifier(features: Features) -> Linear:
    return max(features.split("train").balanced_regressions(), key=features.split("val").score)


def final_classifier(features: Features, *, learn_from_validation: bool) -> tuple[Linear, Tensor]:
    """A balanced classifier with its class offsets set for the worst cell, and its logits on the validation rows.

    In a rare cell the validation rows may outnumber the training rows, so they are worth learning from. The logits
    are then cross-validated: each comes from a fit that did not see its row.
    """
    validation, is_validation = features.split("val"), features.examples.in_split("val")
    folds = _FOLDS if learn_from_validation else 1
    fold_of = np.full(len(is_validation), -1)
    fold_of[is_validation] = (
        np.argsort(np.lexsort((validation.examples.fingerprints, validation.examples.cells))) % folds
    )
    logits = torch.zeros(len(_INVERSE_PENALTIES), *validation.values.shape[:1], features.examples.labels.max() + 1)
    for fold in range(folds):
        fits, held_out = list(features.take(fold_of != fold).balanced_regressions()), fold_of[is_validation] == fold
        logits[:, held_out] = torch.stack([fit(validation.values[held_out]) for fit in fits]).float()
    if learn_from_validation:
        fits = list(features.balanced_regressions())
    offsets, risks = zip(*(worst_cell_offsets(each, validation.examples) for each in logits), strict=True)
    best = int(np.argmin(risks))
    return Linear(fits[best].weight, fits[best].bias + offsets[best]), logits[best] + offsets[best]
