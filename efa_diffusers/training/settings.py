"""The settings of training. They are also the command's flags, so nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._shared.settings import Amount, Count
from ..perception.settings import PerceptionSettings
from ..runs.settings import SamplingSettings


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(PerceptionSettings, SamplingSettings):
    recipe: Literal["distill", "paper"] = "distill"
    blocks: tuple[str, ...] = ()
    """Blocks to steer (the paper's Table 4). By default, the model family's own choice."""
    steps: Count | None = None
    """Optimiser steps in all. By default 1,080, or the paper's 20 epochs (10 with age)."""
    images: Count | None = None
    """Training images. By default 240, or the paper's 2,000 for each value (1,000 for each combination)."""
    sampling_steps: Count | None = None
    """Denoising steps for training images. By default a mix of 8, 12 and 20, or the paper's 50."""
    mix_samplers: bool = True
    """Also teach under Euler a, UniPC and DPM++ 2M Karras, if they can follow the model's schedule."""
    examples_per_step: Count = 16
    """In each optimiser step and process. --batch-size only says how many of them are held in memory at once."""
    validation_images: Count = 64
    validation_steps: Count | None = None
    """By default 20, or fewer if the model or --sampling-steps asks for fewer."""
    learning_rate: Amount = 2e-3
    """The predictors' trunks train at twice this rate, with Muon, and their last layers at five times it."""
    regularisation: Amount = 1.0
    """Where the self-tuning starts: a factor on every loss term that protects the background."""
    outside_attention_weight: Amount = 0.1
    """The paper's λ₁ (paper recipe)."""
    same_attribute_weight: Amount = 0.002
    """The paper's λ₂ (paper recipe). 0 is Table 3's "without L_reg"."""
    masks: bool = True
    """--no-masks is Table 3's "without segmentation mask" (paper recipe)."""
    save_failed: bool = False
    """Save the adapter even if it hardly steers, to study it or to compare recipes."""
    gradient_checkpointing: bool = False
    tensorboard: Path | None = None
    """A folder for TensorBoard logs."""
