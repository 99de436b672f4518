"""Which judge and segmenter to load. These are also the commands' flags, so nothing here imports torch."""

from dataclasses import dataclass, field
from typing import Literal

from .._shared.settings import CheckedSettings

JudgePrompts = Literal["photo", "plain", "paper"]


@dataclass(frozen=True, kw_only=True)
class PerceptionSettings(CheckedSettings):
    judge: str | None = None
    """A zero-shot image-text model. By default the base model's own, or else SigLIP 2 to steer and SigLIP to score."""
    judge_prompts: JudgePrompts = "photo"
    """Several texts for each value, only "a photo of a black person", or the paper's "a black-race person"."""
    axis_judge: dict[str, str] = field(default_factory=dict)
    """An image classifier for an axis, as in: age OWNER/MODEL."""
    detector: str | None = None
    """A person detector, such as Grounding DINO. By default, the base model's own segmenter, or else DETR."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """The SAM 2 model that outlines what the detector finds."""
