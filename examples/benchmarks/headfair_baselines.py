"""The usual debiasing methods, each on frozen features and with the LoRA that HeadFair trains.

A frozen method yields a classifier for each of its settings. A fine-tuning method is a loss and how its rows are drawn.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit_headfair.data.batches import Preprocessor
from vit_headfair.data.examples import Examples
from vit_headfair.fitting.sampling import Sampler, balanced_weights
from vit_headfair.tasks import weighted_loss
from vit_headfair.training.classifier import Features, Linear, regressions
from vit_headfair.training.run import Run
from vit_headfair.training.tuning import tuned_weights


class GroupDRO:
    """Sagawa et al. (2020): cells gain weight while their loss is high, with their correction for small cells."""

    def __init__(self, examples: Examples, rate: float, adjustment: float) -> None:
        sizes = torch.tensor(examples.cells).bincount()
        self.log_weights = torch.where(sizes > 0, 0.0, -torch.inf)
        self.extra_loss, self.rate = adjustment / sizes.clamp(min=1).sqrt(), rate
        self.groups = len(examples.groups.names)

    def __call__(self, logits: Tensor, labels: Tensor, groups: Tensor, weights: Tensor) -> Tensor:
        """`weights` must balance the cells."""
        cells = labels * (self.groups + 1) + groups + 1
        losses = F.cross_entropy(logits.float(), labels, reduction="none") * weights
        count = self.log_weights.isfinite().sum()
        by_cell = torch.zeros(len(self.log_weights)).index_add(0, cells, losses) * count / len(losses)
        self.log_weights += self.rate * (by_cell.detach() + self.extra_loss)
        return self.log_weights.softmax(0) @ by_cell


class Adversary(nn.Module):
    """Zhang et al. (2018), for equalised odds: guesses the group from the logits and the label, through a reversal."""

    def __init__(self, examples: Examples, strength: float) -> None:
        super().__init__()
        self.classes, self.strength = len(examples.classes), strength
        self.guess = nn.Sequential(
            nn.Linear(2 * self.classes, 32), nn.GELU(), nn.Linear(32, len(examples.groups.names))
        )
        self.balance = torch.zeros(self.classes, len(examples.groups.names))
        self.balance[examples.labels, examples.groups.codes] = torch.tensor(balanced_weights(examples)).float()

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, weights: Tensor) -> Tensor:
        """The task keeps the data's own weights. The guess is balanced, or the label would give the group away."""
        reversed_logits = (1 + self.strength) * logits.detach() - self.strength * logits
        guess = self.guess(torch.cat([reversed_logits.float() / 4, F.one_hot(labels, self.classes)], 1))
        return weighted_loss(logits, labels, weights) + weighted_loss(
            guess, groups, weights * self.balance[labels, groups]
        )


def _descend(features: Features, loss: Callable, weights: np.ndarray, decay: float) -> Iterator[Linear]:
    """Full-batch training of a linear layer, with a snapshot now and then for early stopping."""
    examples, values = features.split("train")
    centre, scale = values.mean(0), values.var(0).mean().sqrt()
    inputs, layer = ((values - centre) / scale).float(), nn.Linear(values.shape[1], len(examples.classes))
    nn.init.zeros_(layer.weight)
    columns = torch.tensor(examples.labels), torch.tensor(examples.groups.codes), torch.tensor(weights).float()
    optimizer = torch.optim.Adam([{"params": layer.parameters(), "lr": 1e-3}, *_own_parameters(loss)])
    for step in range(1, 301):
        optimizer.zero_grad()
        (loss(layer(inputs), *columns) + decay * layer.weight.square().sum()).backward()
        optimizer.step()
        if step % 50 == 0:
            weight = layer.weight.detach().double() / scale
            yield Linear(weight, layer.bias.detach() - weight @ centre)


def _own_parameters(loss: Callable) -> list[dict]:
    return [{"params": list(loss.parameters()), "lr": 3e-2}] if isinstance(loss, nn.Module) else []


def _with_validation_rows(features: Features, rows: np.ndarray) -> Linear:
    """Balanced regression on `rows`, with its penalty chosen as DFR chooses it: on half of the validation rows."""
    held_out = (features.examples.splits == "val") & (np.arange(len(rows)) % 2 == 0)
    scores = [features.take(held_out).score(fit) for fit in features.take(rows & ~held_out).balanced_regressions()]
    return list(features.take(rows).balanced_regressions())[scores.index(max(scores))]


def dfr(features: Features) -> Linear:
    """Kirichenko et al. (2023): refit the last layer on the validation rows, balanced."""
    return _with_validation_rows(features, features.examples.splits == "val")


def reweighting_on_all_rows(features: Features) -> Linear:
    return _with_validation_rows(features, np.ones(len(features.values), bool))


def frozen_plain(features: Features) -> Iterator[Linear]:
    examples, values = features.split("train")
    return regressions(values, examples.labels, np.ones(len(examples)))


def frozen_reweighting(features: Features) -> Iterator[Linear]:
    return features.split("train").balanced_regressions()


def frozen_dro(features: Features) -> Iterator[Linear]:
    examples = features.examples.split("train")
    for decay in (0.01, 0.1, 1.0):
        for adjustment in (0, 2):
            yield from _descend(features, GroupDRO(examples, 0.03, adjustment), balanced_weights(examples), decay)


def frozen_adversarial(features: Features) -> Iterator[Linear]:
    examples = features.examples.split("train")
    for decay in (0.01, 0.1):
        for strength in (0.3, 1, 3):
            yield from _descend(features, Adversary(examples, strength), np.ones(len(examples)), decay)


def _cross_entropy(logits: Tensor, labels: Tensor, _groups: Tensor, weights: Tensor) -> Tensor:
    return weighted_loss(logits, labels, weights)


@dataclass(frozen=True)
class Baseline:
    frozen: Callable[[Features], Iterator[Linear]]
    make_loss: Callable[[Examples], Callable]
    balanced: bool
    knows_groups: bool = True

    def fine_tune(self, start: nn.Module, run: Run, steps: int) -> nn.Module:
        model, loss = copy.deepcopy(start), self.make_loss(run.training)
        weights = balanced_weights(run.training) if self.balanced else np.ones(len(run.training))
        with tuned_weights(model, run) as groups:
            run.loop.minimise(
                model,
                groups + _own_parameters(loss),
                lambda batch, rows: loss(model(batch.images), batch.labels, batch.groups, rows),
                preprocessor=Preprocessor(model),
                sampler=Sampler(run.training, weights, run.settings.batch),
                steps=steps,
                description="fine-tuning",
            )
        return model


BASELINES = {
    "plain": Baseline(frozen_plain, lambda _: _cross_entropy, balanced=False, knows_groups=False),
    "reweighting": Baseline(frozen_reweighting, lambda _: _cross_entropy, balanced=True),
    "GroupDRO": Baseline(frozen_dro, lambda examples: GroupDRO(examples, 0.01, 0), balanced=True),
    "adversarial": Baseline(frozen_adversarial, lambda examples: Adversary(examples, 1), balanced=False),
}
