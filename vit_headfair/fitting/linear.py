"""Logistic regression on frozen features."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..model.last_layer import set_classifier

PENALTIES = (1000.0, 100.0, 10.0, 1.0)


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias

    def put_in(self, model: nn.Module) -> None:
        set_classifier(model, self.weight, self.bias)


def regressions(
    features: Tensor, labels: np.ndarray, weights: np.ndarray, penalties: Sequence[float] = PENALTIES
) -> Iterator[Linear]:
    """Logistic regressions, from the strongest penalty to the weakest."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and serving a model never needs it
    from sklearn.linear_model import LogisticRegression

    centre, scale = features.mean(0), features.var(0).mean().sqrt().clamp_min(1e-12)
    inputs = ((features - centre) / scale).numpy()
    regression = LogisticRegression(max_iter=300, warm_start=True)
    for penalty in penalties:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(alpha=penalty).fit(inputs, labels, weights / weights.mean())
        weight = torch.tensor(regression.coef_) / scale
        bias = torch.tensor(regression.intercept_) - weight @ centre
        if len(weight) == 1:  # scikit-learn gives one logit for two classes
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        yield Linear(weight, bias)
