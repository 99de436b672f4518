"""The settings of training and evaluation. They are also the commands' flags, so nothing here imports torch."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from ._shared.errors import UserError

MAX_IMAGES = 1_000_000
"""In a run of `efa generate`, and for each method of an evaluation."""

Precision = Literal["auto", "fp32", "fp16", "bf16"]
Metric = Literal["lpips", "dino", "clip_t", "fid"]


@dataclass(frozen=True, kw_only=True)
class SamplingSettings:
    guidance_scale: float | None = None
    """By default, the pipeline's own."""
    size: int | None = None
    """The images' height and width. By default, the model's own."""
    batch_size: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        for name in (item.name for item in fields(self)):
            value = getattr(self, name)
            if type(value) in (int, float) and not (
                value >= 0 if name == "seed" or type(value) is float else value > 0
            ):
                raise UserError(f"{name} cannot be {value}.")
        if self.size and self.size % 8:
            raise UserError(f"size must be a multiple of 8, not {self.size}.")


@dataclass(frozen=True, kw_only=True)
class PerceptionSettings(SamplingSettings):
    judge: str | None = None
    """A zero-shot image-text model. By default, the base model's own judge if it has one, or else SigLIP."""
    judge_prompts: Literal["photo", "paper"] = "photo"
    """The wording: "a photo of a black person", or the paper's "a black-race person"."""
    axis_judge: dict[str, str] = field(default_factory=dict)
    """An image classifier for an axis, as in: age OWNER/MODEL."""
    detector: str | None = None
    """A person detector, such as Grounding DINO. By default, the base model's own segmenter, or else DETR."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """The SAM 2 model that outlines what the detector finds."""


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(PerceptionSettings):
    suite: str = "basic"
    """basic, complex, validation, or a text or CSV file of prompts."""
    preservation: str = "no-person"
    """The prompts for model preservation: no-person, coco-no-person, coco-30k, a file, or none."""
    coco: Path | None = None
    """The folder that holds COCO's captions_val2014.json and instances_val2014.json."""
    full: bool = False
    """The paper's size: 160 images an occupation, 50 steps, random draws and every preservation prompt."""
    images: int | None = None
    """Images for each occupation or prompt. Quick: 8, or one for each combination of values if that is more."""
    steps: int | None = None
    """Denoising steps. Quick: 20."""
    preservation_images: int | None = None
    """Quick: 32."""
    draws: Literal["balanced", "random"] | None = None
    """Quick: balanced."""
    metrics: tuple[Metric, ...] = ("lpips", "dino", "clip_t", "fid")
    """The metrics that need pretrained networks."""
    dino_model: str = "facebook/dinov2-small"
    clip_model: str = "openai/clip-vit-base-patch32"
    labelled: Path | None = None
    """A table of labelled photographs (file, and a column for each axis), to measure the judge's own error."""
    cache: Path | None = None
    """Where images and scores are kept. Runs that share it share their stock images. By default, OUT/images."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(PerceptionSettings):
    recipe: Literal["distill", "paper"] = "distill"
    blocks: tuple[str, ...] = ()
    """Blocks to steer (the paper's Table 4). By default, the lowest-resolution up block with cross-attention."""
    steps: int | None = None
    """Optimiser steps in all. By default 1,080, or the paper's 20 epochs (10 with age)."""
    images: int | None = None
    """Training images. By default 256, or the paper's 2,000 for each value (1,000 for each combination)."""
    sampling_steps: int | None = None
    """Denoising steps for training images. By default 10 to 12, or the paper's 50."""
    validation_images: int = 64
    validation_steps: int = 20
    """With fewer, the sampler's own misses hide the differences between candidates."""
    learning_rate: float = 2e-3
    """The predictors' trunks train at twice this rate, with Muon, and their last layers at five times it."""
    regularisation: float = 1.0
    """Where the self-tuning starts: a factor on every loss term that protects the background."""
    outside_attention_weight: float = 0.1
    """The paper's λ₁ (paper recipe)."""
    same_attribute_weight: float = 0.002
    """The paper's λ₂ (paper recipe). 0 is Table 3's "without L_reg"."""
    masks: bool = True
    """--no-masks is Table 3's "without segmentation mask" (paper recipe)."""
    save_failed: bool = False
    """Save the adapter even if it hardly steers, to study it or to compare recipes."""
    gradient_checkpointing: bool = False
    tensorboard: Path | None = None
    """A folder for TensorBoard logs."""
