"""Fits the last layer on frozen features: plainly, as a starting point, or with the groups balanced."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ..data.batches import Batch
from ..model.vit import HeadFairViT
from .run import Run
from .selection import Score

MAX_ROWS = 16_384
_INVERSE_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)


def classifier_layers(model: HeadFairViT) -> list[nn.Linear]:
    layers = model.get_classifier()
    return list(layers) if isinstance(layers, tuple) else [layers]  # a distilled model averages two


class Features:
    """The model's pre-logit features for the validation rows, and for a sample of training rows from every cell."""

    def __init__(self, model: HeadFairViT, run: Run) -> None:
        def features(batch: Batch) -> Tensor:
            return model.forward_head(model.forward_features(batch.images), pre_logits=True)

        self.run = run
        self.rows = run.training.at_most(max(MAX_ROWS, 8 * model.num_classes), run.settings.seed)
        self.training = run.over_rows(model, run.training.take(self.rows), features, "features").double()
        self.validation = run.over_rows(model, run.validation, features, "features").double()

    def logits(self, model: HeadFairViT) -> Tensor:
        """On the validation rows, for a classifier from `fit`."""
        return model.head(self.validation.to(model.head.weight)).detach().cpu()

    def fit(self, model: HeadFairViT, row_weights: np.ndarray, *, for_worst_group: bool) -> None:
        """Logistic regression. Its penalty is chosen on validation rows: by the worst cell, or by plain accuracy."""
        examples, validation = self.run.training, self.run.validation
        cells = examples.cells[self.rows]
        weights = row_weights[self.rows] * np.bincount(examples.cells)[cells] / np.bincount(cells)[cells]
        centre, scale = self.training.mean(0), self.training.var(0).mean().sqrt().clamp_min(1e-12)
        inputs = ((self.training - centre) / scale).numpy()
        regression = LogisticRegression(max_iter=300, warm_start=True)
        fits = []
        for inverse_penalty in _INVERSE_PENALTIES:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                regression.set_params(C=inverse_penalty)
                regression.fit(inputs, examples.labels[self.rows], weights / weights.mean())
            weight = torch.tensor(regression.coef_) / scale
            bias = torch.tensor(regression.intercept_) - weight @ centre
            if model.num_classes == 2:  # scikit-learn gives one logit for two classes
                weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
            fits.append((weight, bias))

        def merit(fit: tuple[Tensor, Tensor]) -> Score | float:
            logits = self.validation @ fit[0].T + fit[1]
            accuracy = float((logits.argmax(1).numpy() == validation.labels).mean())
            return Score.of(logits, validation) if for_worst_group else accuracy

        weight, bias = max(fits, key=merit)
        for layer in classifier_layers(model):
            layer.load_state_dict({"weight": weight, "bias": bias})
