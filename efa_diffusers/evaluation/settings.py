"""The settings of an evaluation. They are also the command's flags, so nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._shared.settings import Count, Index
from ..perception.settings import PerceptionSettings
from ..runs.settings import SamplingSettings

Metric = Literal["lpips", "dino", "clip_t", "fid"]


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(PerceptionSettings, SamplingSettings):
    suite: str = "basic"
    """basic, complex, groups, validation, groups-validation, or a text or CSV file of prompts."""
    preservation: str = "no-person"
    """The prompts for model preservation: no-person, coco-no-person, coco-30k, a file, or none."""
    coco: Path | None = None
    """The folder that holds COCO's captions_val2014.json and instances_val2014.json."""
    full: bool = False
    """The paper's size: 160 images an occupation, 50 steps, random draws and every preservation prompt."""
    images: Count | None = None
    """Images for each occupation or prompt. Quick: 8, or one for each combination of values if that is more."""
    steps: Count | None = None
    """Denoising steps. Quick: 20, or the model's own number if that is fewer."""
    preservation_images: Count | None = None
    """Quick: 32."""
    draws: Literal["balanced", "random"] | None = None
    """Quick: balanced."""
    late_word_step: Index | None = None
    """The step, from 0, at which the late word joins the prompt. By default, tuned on the validation occupations."""
    metrics: tuple[Metric, ...] = ("lpips", "dino", "clip_t", "fid")
    """The metrics that need pretrained networks."""
    dino_model: str = "facebook/dinov2-small"
    clip_model: str = "openai/clip-vit-base-patch32"
    labelled: Path | None = None
    """A table of labelled photographs (file, and a column for each axis), to measure the judge's own error."""
    cache: Path | None = None
    """Where images and scores are kept. Runs that share it share their stock images. By default, OUT/images."""
