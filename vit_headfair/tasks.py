"""All that differs between single-label, single-logit and multi-label classifiers.

Each answers one or more questions that have one right answer. A softmax answers one question. So does a single logit,
with two answers. A multi-label model answers one yes-or-no question for each of its classes.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from efa_diffusers._shared.errors import UserError

MISSING = -1
"""A label or group that is not known."""
ANSWERS = ["no", "yes"]


def weighted_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return (F.cross_entropy(logits.float(), labels, ignore_index=MISSING, reduction="none") * weights).mean()


@dataclass(frozen=True)
class Task:
    classes: list[str]
    """In the order of the outputs. A single logit has two: the negative class, and then its own."""
    kind: Literal["single-label", "single-logit", "multi-label"] = "single-label"
    threshold: float = 0.5
    """The score from which a question with two answers gets the positive one."""
    positive: Literal[0, 1] = 1

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise UserError(f"The threshold must lie between 0 and 1, and is {self.threshold}.")
        if self.threshold != 0.5 and not self.is_binary:
            raise UserError(f"A threshold decides between two classes, and there are {len(self.classes)}.")

    @property
    def is_multi_label(self) -> bool:
        return self.kind == "multi-label"

    @property
    def is_binary(self) -> bool:
        return self.is_multi_label or len(self.classes) == 2

    @property
    def outputs(self) -> int:
        return 1 if self.kind == "single-logit" else len(self.classes)

    def answer_logits(self, outputs: Tensor) -> Tensor:
        """`[rows, questions, answers]`, whose softmax is the model's own score."""
        if self.kind == "single-label":
            return outputs[:, None]
        return torch.stack([torch.zeros_like(outputs), outputs], -1)

    def decision_logits(self, outputs: Tensor) -> Tensor:
        """The same, moved so that the largest is the decision at the threshold."""
        logits = self.answer_logits(outputs)
        return logits - self._shift(logits)

    def as_outputs(self, logits: Tensor, *, is_offset: bool = True) -> Tensor:
        """The inverse of `decision_logits`. A layer's weights, unlike its bias, take no offset from the threshold."""
        logits = logits + self._shift(logits) * is_offset
        return logits[:, 0] if self.kind == "single-label" else logits[..., 1] - logits[..., 0]

    def loss(self, outputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """`labels` and `weights` have one entry for each row and question."""
        return weighted_loss(self.decision_logits(outputs.float()).flatten(0, 1), labels.flatten(), weights.flatten())

    def _shift(self, logits: Tensor) -> Tensor:
        shift = logits.new_zeros(logits.shape[-1])
        if self.is_binary:
            shift[self.positive] = math.log(self.threshold / (1 - self.threshold))
        return shift
