"""One training run's data and the candidates that it has scored."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn

from ..data.batches import Batch
from ..data.examples import Examples
from ..fitting.loop import Loop
from ..model.cost import count_heads, multiply_adds
from ..model.vit import HeadFairViT
from ..prediction import over_rows
from ..settings import TrainSettings
from .selection import Candidate, Score

MAX_SAMPLED_ROWS = 16_384
log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Run:
    """What a method may see. The test rows are not here."""

    training: Examples
    validation: Examples
    settings: TrainSettings
    loop: Loop
    start_cost: int
    has_test_rows: bool = False
    """Without them the report is on the validation rows, so nothing may be fitted to those."""
    history: list[Candidate] = field(default_factory=list)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """Each candidate's, on the validation rows."""

    @property
    def steps(self) -> int:
        return self.settings.steps_for(len(self.training))

    @property
    def sample(self) -> Examples:
        """What a last layer is fitted on: training rows from every cell, and then the validation rows."""
        rows = self.training.at_most(max(MAX_SAMPLED_ROWS, 8 * len(self.training.classes)), self.settings.seed)
        return self.training.take(rows).joined(self.validation)

    def over_rows(self, model: nn.Module, examples: Examples, function: Callable[[Batch], Tensor], name: str) -> Tensor:
        """Each process takes a share of the rows, and all of them get the same whole result."""
        accelerator = self.loop.accelerator
        shape = (accelerator.num_processes, math.ceil(len(examples) / accelerator.num_processes))
        share = examples.take(np.resize(np.arange(len(examples)), shape)[accelerator.process_index])
        with self.loop.autocast():
            outputs = over_rows(model, share, function, name)
        return accelerator.gather(outputs.to(accelerator.device))[: len(examples)].cpu()

    def validate(self, name: str, model: nn.Module, outputs: Tensor | None = None) -> Candidate:
        """Score the model on the validation rows, and add it to the history."""
        if outputs is None:
            outputs = self.over_rows(model, self.validation, lambda batch: model(batch.images), "validating")
        score, heads, cost = Score.of(outputs, self.validation), None, 1.0
        if isinstance(model, HeadFairViT):
            heads, cost = count_heads(model), multiply_adds(model) / self.start_cost
        self.history.append(Candidate(name, heads, cost, score))
        self.outputs[name] = outputs
        if self.loop.accelerator.is_main_process:
            size = f" {heads} heads," if heads else ""
            log.info(f"{name}:{size} validation worst group {score.worst:.1%}, mean {score.mean:.1%}")
        return self.history[-1]
