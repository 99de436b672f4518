"""Chooses and loads the judge and the segmenter for a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from .._shared.errors import UserError
from .._shared.hub import public_name
from .._shared.keys import key_of, model_key
from ..attributes import Axis, with_standard_axes
from ..hosts import BESIDE_MODEL
from .base import Judge, Perception, Segmenter
from .group_reader import GroupReader, load_reader
from .scene_reader import CONFIG_FILE, SceneReader
from .settings import PerceptionSettings

DEFAULT_JUDGE, DEFAULT_DETECTOR = "google/siglip2-base-patch16-224", "facebook/detr-resnet-50"
SCORING_JUDGE = "google/siglip-base-patch16-224"
STEERING_FOLDER, SCORING_FOLDER = "reader", "scorer"
_OWN = {SCORING_FOLDER: "the model's own scorer", STEERING_FOLDER: "the model's own"}
_REVISION = 3
"""Of the pretrained judges' and segmenters' code. Raise it when their answers change, so that cached scores go."""


def load_perception(
    pipe: Any, axes: Sequence[Axis], settings: PerceptionSettings, device: torch.device, *, scoring: bool = False
) -> Perception:
    """What `settings` names, or else the model's own network in `efa/reader/`, or else general pretrained models.

    With `scoring`, the defaults are not the ones that steer and train: `efa/scorer/` comes first, and the pretrained
    judge is another model.
    """
    folders = [Path(pipe.name_or_path or "", BESIDE_MODEL, name) for name in _OWN if scoring or name != SCORING_FOLDER]
    folder = next((each for each in folders if pipe.name_or_path and (each / CONFIG_FILE).is_file()), None)
    own, own_name = (load_reader(folder), _OWN[folder.name]) if folder else (None, "")
    judges = _load_judges(own, own_name, axes, settings, device, scoring)
    segment, segmenter_name = _load_segmenter(own, own_name, settings, device)

    def judge(images: Sequence[Image.Image]) -> dict[str, list[str]]:
        return {axis: labels for one in judges.values() for axis, labels in one(images).items()}

    sources = [folder, settings.judge, settings.detector, settings.segmenter, *settings.axis_judge.values()]
    files = [model_key(source) for source in sources if source]
    return Perception(
        judge=judge,
        segment=segment,
        judge_name=", ".join(judges),
        segmenter_name=segmenter_name,
        identity=key_of(_REVISION, with_standard_axes(axes), files),
        crop=own_name not in judges or isinstance(own, GroupReader),
    )


def _load_segmenter(
    own: SceneReader | None, own_name: str, settings: PerceptionSettings, device: torch.device
) -> tuple[Segmenter, str]:
    if own and not settings.detector:
        return own.segment, own_name
    from .segmenters import DetectAndSegment

    detector = settings.detector or DEFAULT_DETECTOR
    name = f"{public_name(detector)} + {public_name(settings.segmenter)}"
    return DetectAndSegment(detector, settings.segmenter, device), name


def _load_judges(
    own: SceneReader | None,
    own_name: str,
    axes: Sequence[Axis],
    settings: PerceptionSettings,
    device: torch.device,
    scoring: bool,
) -> dict[str, Judge]:
    # The standard axes are always judged: repainting holds them still, and evaluation sees whether they moved.
    judged = with_standard_axes(axes)
    if unknown := settings.axis_judge.keys() - judged.keys():
        raise UserError(f"--axis-judge names {', '.join(unknown)}, but the axes are {', '.join(judged)}.")
    judges: dict[str, Judge] = {}
    left = {name: axis for name, axis in judged.items() if name not in settings.axis_judge}
    if own and not settings.judge:
        judges[own_name] = own.judge
        left = {name: axis for name, axis in left.items() if not set(axis.values) <= set(own.labels.get(name, ()))}
    if left:
        from .judges import ImageTextModel, ZeroShotJudge

        name, prompts = settings.judge or (SCORING_JUDGE if scoring else DEFAULT_JUDGE), settings.judge_prompts
        if name == SCORING_JUDGE and prompts == "photo":
            prompts = "plain"  # the several texts suit SigLIP 2. With them, this model misses many old faces
        zero_shot = ZeroShotJudge(ImageTextModel(name, device), list(left.values()), prompts)
        judges[f"{public_name(name)} ({prompts} prompts)"] = zero_shot
    for axis, name in settings.axis_judge.items():
        from .judges import ClassifierJudge

        judges[f"{public_name(name)} ({axis})"] = ClassifierJudge(name, judged[axis], device)
    return judges
