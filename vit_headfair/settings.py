"""Training settings. The command line reads them before torch is imported, so this module must not import it."""

import math
from dataclasses import dataclass
from typing import Literal

from efa_diffusers._shared.errors import UserError

MIN_CELL = 10
"""A group or a label × group cell with fewer rows is shown, but not ranked."""

Rows = Literal["held-out", "all", "train", "val", "test"]
Form = Literal["timm", "transformers", "onnx", "pt2"]


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """Limits on an audit's figures, as fractions. One that cannot be measured does not keep its limit."""

    min_worst_group: float | None = None
    """Fail if the worst label × group cell's accuracy is lower."""
    max_equalized_odds_gap: float | None = None
    """Fail if the groups' true or false positive rates differ by more."""
    max_demographic_parity_gap: float | None = None
    """Fail if the rates at which groups get an answer differ by more."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 <= limit <= 1:
                raise UserError(f"{name} is a fraction from 0 to 1, not {limit}.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    method: Literal["gated", "paper"] = "gated"
    """gated learns which heads to remove and selects on validation rows; paper is Algorithm 1 and Eq. 5."""
    tune: Literal["gates", "lora", "all"] | None = None
    """What trains beside the gates, bias mask and classifier. Default: lora, or all for the paper's method."""
    speedup: float | None = None
    """Also narrow the MLPs, until the model is this many times as fast."""
    max_speedup_cost: float = 0.05
    """The validation worst-group accuracy that the speed-up may cost."""
    max_pruned: float = 0.5
    """The largest share of heads to try removing, without a speed-up."""
    steps: int | None = None
    """Optimiser steps; a retraining takes half as many. Default: half an epoch, within 50 and 10,000."""
    batch_size: int | None = None
    """For each process. Default: 16, or 64 for the paper's method."""
    learning_rate: float | None = None
    """For the backbone's weights. Default: 3e-4 for lora, 5e-5 for all."""
    augment: bool = True
    """Crop and flip at random. Turn it off if either can change the label."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """auto is bf16 for large models where the hardware has it. `accelerate launch --mixed_precision` overrides it."""
    seed: int = 0

    prune: bool = True
    """Ablation: remove heads."""
    bias_mask: bool = True
    """Ablation: try biasing the attention logits on the region (Eq. 2 and 3), and keep that where it helps."""
    fixed_lambda: float | None = None
    """Ablation: fix the bias at -λ·B. Default: learned for each head, or 0.7 for the paper's method."""
    balance: bool = True
    """Ablation: weigh label × group cells equally (gated)."""
    refit: bool = True
    """Ablation: end by refitting the last layer for the worst cell, on the validation rows too (gated)."""

    score: Literal["mass", "kl"] = "mass"
    """The paper's head score B: Eq. 1 (mass) or Eq. 4 (kl)."""
    bias_threshold: float = 0.2
    """The paper's τ: heads with a higher B get the fixed bias."""
    prune_threshold: float = 0.3
    """The paper's method removes heads with a higher B. Its text also gives 0.4 and 0.6."""
    fairness_weight: float = 0.5
    """The weight of ΣB in the paper's loss (Eq. 5)."""

    def __post_init__(self) -> None:
        choices = {
            "method": ("gated", "paper"),
            "tune": ("gates", "lora", "all", None),
            "precision": ("auto", "fp32", "bf16"),
            "score": ("mass", "kl"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise UserError(f"{name} must be one of {', '.join(filter(None, allowed))}.")
        ranges = {
            "speedup": (1, 8),
            "max_speedup_cost": (0, 1),
            "max_pruned": (0, 0.95),
            "steps": (1, 10**7),
            "batch_size": (1, 8192),
            "learning_rate": (0, 1),
            "seed": (0, 2**32 - 1),
            "fixed_lambda": (0, 100),
            "fairness_weight": (0, 100),
            "bias_threshold": (-1, math.inf),
            "prune_threshold": (-1, math.inf),
        }
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise UserError(f"{name} must be from {low} to {high}, not {value}.")
        if self.speedup and (self.method == "paper" or not self.prune):
            raise UserError("A speed-up needs the gated method, with pruning on.")

    @property
    def tuned(self) -> str:
        return self.tune or ("all" if self.method == "paper" else "lora")

    @property
    def batch(self) -> int:
        return self.batch_size or (64 if self.method == "paper" else 16)

    @property
    def weight_rate(self) -> float:
        default = 3e-4 if self.tuned == "lora" else 5e-5
        return default if self.learning_rate is None else self.learning_rate

    def steps_for(self, rows: int) -> int:
        # Short, because balancing shows the rarest rows many times in each epoch.
        return self.steps or min(max(rows // (2 * self.batch), 50), 10_000)
