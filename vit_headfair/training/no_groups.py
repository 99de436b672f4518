"""Training with no groups at all: the rows that look least like their class weigh as much as all the others."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..fitting.groups.mistakes import SLICES, hardest_rows
from ..fitting.linear import Linear, regressions
from ..fitting.sampling import balanced_weights
from .classifier import Features, final_classifier, validation_folds
from .gated import Choice
from .run import Run

HARD_SHARES = (0.02, 0.05, 0.15, 0.25)
"""From the boldest to the mildest."""
_PENALTY_PER_ROW = 2.0
"""Strong, and not chosen on validation rows: a freer classifier memorises the hard rows and keeps the shortcut."""


def _balanced(features: Features, share: float) -> Linear:
    examples, values = features
    parted = examples.with_model_labels(hardest_rows(values, examples.labels, share).astype(int), SLICES, "")
    return next(regressions(values, examples.labels, balanced_weights(parted), [_PENALTY_PER_ROW * len(values)]))


def for_hard_rows(share: float, features: Features, folds: int) -> tuple[Linear, Tensor]:
    """The classifier, and its held-out logits on the validation rows."""
    fold_of, validation = validation_folds(features, folds), features.split("val")
    logits = torch.zeros(len(validation.values), len(features.examples.classes))
    for fold in range(folds):
        classifier, held_out = (
            _balanced(features.take(fold_of != fold), share),
            torch.tensor(fold_of[fold_of >= 0] == fold),
        )
        logits[held_out] = classifier(validation.values[held_out]).float()
    return _balanced(features, share) if folds > 1 else classifier, logits


def train_without_groups(model: Any, features: Features, run: Run) -> Choice:
    """The boldest classifier whose cost is within the limit. Nothing can show that it is the fairest."""
    for share in HARD_SHARES:
        fit = partial(for_hard_rows, share)
        classifier, outputs = final_classifier(features, learn_from_validation=run.has_test_rows, fit_question=fit)
        balanced = copy.deepcopy(model)
        classifier.put_in(balanced)
        candidate = run.validate(f"the hardest {share:.0%} balanced", balanced, outputs)
        if candidate.score.mean >= run.history[0].score.mean - run.settings.max_accuracy_cost:
            return Choice(candidate, balanced)
    return Choice(run.history[0], copy.deepcopy(model))
