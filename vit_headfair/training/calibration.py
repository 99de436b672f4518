"""Balancing moves a model's probabilities toward equal classes. This fits the map that moves them back."""

import numpy as np
import torch
from torch import Tensor

from ..data.examples import Examples
from ..model.metadata import Calibration
from ..tasks import MISSING

_OFFSET_SPREAD = 5.0
"""A weak prior, which keeps the offset of a class with no validation rows finite."""


@torch.enable_grad()
def fit_calibration(outputs: Tensor, validation: Examples, weights: np.ndarray, covered: list[int]) -> Calibration:
    """Platt scaling, with an offset for each class. `weights` make the validation rows stand for the population."""
    logits, answers = validation.task.answer_logits(outputs.double()), torch.tensor(validation.answers)
    logits = logits - logits.mean(2, keepdim=True)
    spread = logits.square().mean((0, 2)).sqrt().clamp_min(1e-9)
    row_weights = torch.tensor(weights / weights.mean())[:, None] * (answers != MISSING)
    # Platt's targets: a class that was never wrong in n rows is not taken for certain.
    truth = torch.nn.functional.one_hot(answers.clamp(min=0), logits.shape[2]).double()
    doubt = 1 / (len(answers) + 2)
    targets = truth * (1 - doubt) + (1 - truth) * doubt / (logits.shape[2] - 1)
    log_scales, offsets = (
        torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in (logits.shape[1], logits.shape[1:])
    )
    optimizer = torch.optim.LBFGS([log_scales, offsets], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        moved = logits * (log_scales.exp() / spread)[:, None] + offsets
        surprise = -((targets * moved.log_softmax(2)).sum(2) * row_weights).sum()
        total = (surprise + ((offsets.square().sum() + log_scales.square().sum()) / _OFFSET_SPREAD**2) / 2) / len(
            answers
        )
        total.backward()
        return total

    optimizer.step(loss)
    return Calibration(outputs=covered, scales=(log_scales.exp() / spread).tolist(), offsets=offsets.tolist())
