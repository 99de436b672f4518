"""Training settings. The command line reads them before torch is imported, so this module must not import it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.settings import CheckedSettings

MIN_CELL = 10
"""A group or a label × group cell with fewer rows is shown, but not ranked."""

IMAGE_TEXT_MODEL = "google/siglip-base-patch16-224"

Rows = Literal["held-out", "all", "train", "val", "test"]
Form = Literal["timm", "transformers", "onnx", "pt2"]
Fraction = Annotated[float, Interval(ge=0, le=1)]
Weight = Annotated[float, Interval(ge=0, le=100)]
HeadScore = Annotated[float, Ge(-1)]


@dataclass(frozen=True, kw_only=True)
class Bounds(CheckedSettings):
    """Limits on an audit's figures, as fractions. One that cannot be measured does not keep its limit."""

    min_worst_group: Fraction | None = None
    """Fail if the worst label × group cell's accuracy is lower."""
    max_equalized_odds_gap: Fraction | None = None
    """Fail if the groups' true or false positive rates differ by more."""
    max_demographic_parity_gap: Fraction | None = None
    """Fail if the rates at which groups get an answer differ by more."""


@dataclass(frozen=True, kw_only=True)
class TrainSettings(CheckedSettings):
    method: Literal["gated", "paper"] = "gated"
    """gated learns which heads to remove and selects on validation rows; paper is Algorithm 1 and Eq. 5."""
    tune: Literal["gates", "lora", "all"] | None = None
    """What trains beside the gates, bias mask and classifier. Default: lora, or all for the paper's method."""
    speedup: Annotated[float, Interval(ge=1, le=8)] | None = None
    """Also narrow the MLPs, until the model is this many times as fast."""
    max_speedup_cost: Fraction = 0.05
    """The validation worst-group accuracy that the speed-up may cost."""
    max_accuracy_cost: Fraction = 0.1
    """With no groups at all: the validation accuracy, as a mean over classes, that balancing the hard rows may cost."""
    max_pruned: Annotated[float, Interval(ge=0, le=0.95)] = 0.5
    """The largest share of heads to try removing, without a speed-up."""
    steps: Annotated[int, Interval(ge=1, le=10**7)] | None = None
    """Optimiser steps; a retraining takes half as many. Default: half an epoch, within 50 and 10,000."""
    batch_size: Annotated[int, Interval(ge=1, le=8192)] | None = None
    """For each process. Default: 16, or 64 for the paper's method."""
    learning_rate: Fraction | None = None
    """For the backbone's weights. Default: 3e-4 for lora, 5e-5 for all."""
    augment: bool = True
    """Crop and flip at random. Turn it off if either can change the label."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """auto is bf16 for large models where the hardware has it. `accelerate launch --mixed_precision` overrides it."""
    seed: Annotated[int, Interval(ge=0, lt=2**32)] = 0

    prune: bool = True
    """Ablation: remove heads."""
    bias_mask: bool = True
    """Ablation: try biasing the attention logits on the region (Eq. 2 and 3), and keep that where it helps."""
    fixed_lambda: Weight | None = None
    """Ablation: fix the bias at -λ·B. Default: learned for each head, or 0.7 for the paper's method."""
    balance: bool = True
    """Ablation: weigh label × group cells equally (gated)."""
    refit: bool = True
    """Ablation: end by refitting the last layer for the worst cell, on the validation rows too (gated)."""

    score: Literal["mass", "kl"] = "mass"
    """The paper's head score B: Eq. 1 (mass) or Eq. 4 (kl)."""
    bias_threshold: HeadScore = 0.2
    """The paper's τ: heads with a higher B get the fixed bias."""
    prune_threshold: HeadScore = 0.3
    """The paper's method removes heads with a higher B. Its text also gives 0.4 and 0.6."""
    fairness_weight: Weight = 0.5
    """The weight of ΣB in the paper's loss (Eq. 5)."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
