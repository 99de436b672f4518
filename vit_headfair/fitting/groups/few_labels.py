"""Predicts every row's group from a few labelled ones, and chooses the rows that are most worth labelling."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from efa_diffusers._shared.errors import UserError

from ...data.examples import Examples
from ...prediction import features_of
from ...tasks import MISSING
from ..linear import regressions
from ..sampling import balanced_weights
from .mistakes import weak_margins

HARD_SHARE = 0.6
_PENALTY = 10.0
_PRIOR_ROUNDS = 20
_PRIOR_WEIGHT = 0.5
"""At 0, a rare cell fills with a common one's misread rows. At 1, it gets hardly any but the labelled ones."""


def with_predicted_groups(examples: Examples, features: Tensor) -> Examples:
    """The given labels stay. The others come from a linear classifier on `features`."""
    known = examples.groups.codes != MISSING
    groups, given = np.unique(examples.groups.codes[known], return_inverse=True)
    if len(groups) < 2:
        raise UserError("The labelled rows hold fewer than two groups, so there is nothing to balance.")
    weights = balanced_weights(examples.take(known))
    logits = next(regressions(features[torch.tensor(known)], given, weights, [_PENALTY]))(features)
    # How common each group is within each label, by expectation-maximisation (Saerens et al., 2002).
    labels = torch.tensor(examples.labels)
    shares = logits.new_ones(int(labels.max()) + 1, len(groups))
    for _ in range(_PRIOR_ROUNDS):
        chances = (logits + shares.log()[labels]).softmax(1)
        chances[torch.tensor(known)] = torch.eye(len(groups), dtype=chances.dtype)[given]
        shares = torch.full_like(shares, 1e-3).index_add(0, labels, chances)
    guesses = groups[(logits + _PRIOR_WEIGHT * shares.log()[labels]).argmax(1).numpy()]
    return examples.with_model_labels(
        np.where(known, examples.groups.codes, guesses), examples.groups.names, f"from {known.sum()} labelled rows"
    )


def worth_labelling(examples: Examples, features: Tensor, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The hardest rows, where a rare cell hides, and random ones, which show the common cells. Classes take turns."""
    rows = pd.DataFrame({"label": examples.labels, "margin": weak_margins(features, examples.labels)})
    rows = rows[examples.groups.codes == MISSING]

    def first(ordered: pd.DataFrame, number: int) -> pd.Index:
        return ordered.groupby("label").cumcount().sort_values(kind="stable").index[:number]

    hard = first(rows.sort_values("margin"), round(HARD_SHARE * count))
    return hard.to_numpy(), first(rows.drop(hard).sample(frac=1, random_state=seed), count - len(hard)).to_numpy()


def rows_to_label(model: Any, examples: Examples, count: int = 100, *, seed: int = 0) -> pd.DataFrame:
    """The `file` of each row whose group would teach the most, with the `reason`. Test rows are not among them.

    Args:
        model: The classifier or backbone that training will start from.
        examples: From `read_data` or `from_dataset`. Rows that already have a group are passed over.
        count: How many to list.
        seed: For the random part.
    """
    examples = examples.take(~examples.in_split("test"))
    if count < 1 or seed < 0:
        raise UserError("The count must be at least 1, and the seed at least 0.")
    if not (examples.groups.codes == MISSING).any():
        raise UserError("Every training and validation row already has a group.")
    hard, random = worth_labelling(examples, features_of(model, examples), count, seed)
    reasons = ["unlike its class"] * len(hard) + ["random"] * len(random)
    return pd.DataFrame({"file": examples.files[np.append(hard, random)], "reason": reasons})
