"""Chooses and loads the judge and the segmenter for a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from .._shared.errors import UserError
from ..attributes import Axis, with_standard_axes
from ..hosts import BESIDE_MODEL
from .base import Judge, Perception, Segmenter
from .scene_reader import CONFIG_FILE, SceneReader
from .settings import PerceptionSettings

DEFAULT_JUDGE, DEFAULT_DETECTOR = "google/siglip-base-patch16-224", "facebook/detr-resnet-50"


def load_perception(pipe: Any, axes: Sequence[Axis], settings: PerceptionSettings, device: torch.device) -> Perception:
    """What `settings` names, or else the model's own reader in `efa/reader/`, or else general pretrained models."""
    folder = Path(pipe.name_or_path or "", BESIDE_MODEL, "reader")
    own = SceneReader.load(folder) if pipe.name_or_path and (folder / CONFIG_FILE).is_file() else None
    judge, judge_name = _load_judge(own, axes, settings, device)
    segment: Segmenter
    if own and not settings.detector:
        segment, segmenter_name = own.segment, "the model's own"
    else:
        from .segmenters import DetectAndSegment

        detector = settings.detector or DEFAULT_DETECTOR
        segment, segmenter_name = (
            DetectAndSegment(detector, settings.segmenter, device),
            f"{detector} + {settings.segmenter}",
        )
    question = str(with_standard_axes(axes))
    return Perception(
        judge=judge, segment=segment, judge_name=judge_name, segmenter_name=segmenter_name, question=question
    )


def _load_judge(
    own: SceneReader | None, axes: Sequence[Axis], settings: PerceptionSettings, device: torch.device
) -> tuple[Judge, str]:
    from .judges import ClassifierJudge, ImageTextModel, ZeroShotJudge

    # The standard axes are always judged, to see whether steering one of them moves another.
    judged = with_standard_axes(axes)
    if unknown := settings.axis_judge.keys() - judged.keys():
        raise UserError(f"--axis-judge names {', '.join(unknown)}, but the axes are {', '.join(judged)}.")
    judges: dict[str, Judge] = {}
    left = {name: axis for name, axis in judged.items() if name not in settings.axis_judge}
    if own and not settings.judge:
        judges["the model's own"] = own.judge
        left = {name: axis for name, axis in left.items() if not set(axis.values) <= set(own.labels.get(name, ()))}
    if left:
        name = settings.judge or DEFAULT_JUDGE
        zero_shot = ZeroShotJudge(ImageTextModel(name, device), list(left.values()), settings.judge_prompts)
        judges[f"{name} ({settings.judge_prompts} prompts)"] = zero_shot
    for axis, name in settings.axis_judge.items():
        judges[f"{name} ({axis})"] = ClassifierJudge(name, judged[axis], device)

    def judge(images: Sequence[Image.Image]) -> dict[str, list[str]]:
        return {axis: labels for one in judges.values() for axis, labels in one(images).items()}

    return judge, ", ".join(judges)
