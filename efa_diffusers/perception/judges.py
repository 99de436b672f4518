"""Judges made from pretrained transformers models."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification, AutoProcessor

from .._shared.errors import UserError
from ..attributes import STANDARD_AXES, Axis
from .crops import whole_person
from .labels import Label
from .pretrained import load_network, loading, one_at_a_time, precision_on
from .settings import JudgePrompts
from .wording import wording

_AT_ONCE = 8
_OLD_FROM = 40
_CLIP_LOGIT_SCALE = 100.0


class ImageTextModel:
    """CLIP, SigLIP or the like: unit vectors for images and for texts.

    Args:
        name: A Hub id or a folder.
        device: Where the image tower runs. The text tower stays on the CPU.
        dtype: The image tower's. By default, float32 on a CPU and float16 elsewhere.
    """

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype | None = None) -> None:
        with loading(name):
            self._model = load_network(AutoModel, name)
            if not hasattr(self._model, "get_text_features"):
                raise UserError(
                    f"{name} is not an image-text model. Give an image classifier as --axis-judge AXIS NAME."
                )
            self._processor = AutoProcessor.from_pretrained(name)
        self._place = device, dtype or precision_on(device)
        for part, module in self._model.named_children():
            if part.startswith(("vision", "visual")):
                module.to(*self._place)
        scale = getattr(self._model, "logit_scale", None)
        self.logit_scale = _CLIP_LOGIT_SCALE if scale is None else scale.exp().item()

    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        def embed(batch: list[Image.Image]) -> Tensor:
            inputs = self._processor(images=[image.convert("RGB") for image in batch], return_tensors="pt")
            return self._model.get_image_features(**inputs.to(*self._place)).pooler_output

        return normalize(_in_batches(embed, images))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP was trained on lower-case texts padded to full length, and other models do not mind.
        length = self._model.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "max_length": length, "truncation": True, "return_tensors": "pt"}

        def embed(batch: list[str]) -> Tensor:
            return self._model.get_text_features(**self._processor(text=batch, **options)).pooler_output

        return normalize(_in_batches(embed, [text.lower() for text in texts]))


class ZeroShotJudge:
    """Picks, for each axis, the value whose description fits an image best.

    Args:
        model: Compares images with texts.
        axes: The standard ones or a user's own.
        preset: The wording.
    """

    def __init__(self, model: ImageTextModel, axes: Sequence[Axis], preset: JudgePrompts) -> None:
        self._model, self._axes = model, list(axes)
        self._directions = {}
        for axis in axes:
            asked = wording(axis, preset)
            means = torch.stack([model.embed_texts(texts).mean(0) for texts in asked.texts])
            self._directions[axis.name] = normalize(means).T * model.logit_scale * asked.sharpness

    def __call__(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        features = _read_views(self._model.embed_images, images, self._axes)
        # In float64, which a caller's autocast leaves alone.
        return {
            axis.name: likeliest((features[axis.name].double() @ self._directions[axis.name].double()).softmax(1), axis)
            for axis in self._axes
        }


class ClassifierJudge:
    """An image classifier for one axis.

    Args:
        name: A Hub id or a folder. The model's labels are the axis's values or, for age, ranges of years.
        axis: What it judges.
        device: Where it runs, in float16 unless that is a CPU.
    """

    def __init__(self, name: str, axis: Axis, device: torch.device) -> None:
        with loading(name):
            self._model = load_network(AutoModelForImageClassification, name).to(device, precision_on(device))
            self._processor = AutoImageProcessor.from_pretrained(name)
        self._axis = axis
        labels: Mapping[int, str] = self._model.config.id2label
        meanings = [_value_of(labels[index], axis) for index in range(len(labels))]
        if missing := [value for value in axis.values if value not in meanings]:
            shown = ", ".join(list(labels.values())[:12])
            raise UserError(f"{name} has no label for the {axis.name} value {', '.join(missing)}. It has: {shown}.")
        self._membership = torch.tensor([[meaning == value for value in axis.values] for meaning in meanings]).double()

    def __call__(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        logits = _read_views(lambda views: _in_batches(self._logits, views), images, [self._axis])[self._axis.name]
        return {self._axis.name: likeliest(logits.double().softmax(1) @ self._membership, self._axis)}

    def _logits(self, images: list[Image.Image]) -> Tensor:
        inputs = self._processor(images=[image.convert("RGB") for image in images], return_tensors="pt")
        return self._model(**inputs.to(self._model.device, self._model.dtype)).logits


def likeliest(probabilities: Tensor, axis: Axis) -> list[str]:
    """A label for each row. Columns beyond the axis's values are never chosen, but take confidence away."""
    values = list(axis.values)
    confidences, chosen = probabilities[:, : len(values)].max(1)
    return [Label(values[index], confidence.item()) for index, confidence in zip(chosen, confidences, strict=True)]


def _read_views(
    read: Callable[[Sequence[Image.Image]], Tensor], images: Sequence[Image.Image], axes: Sequence[Axis]
) -> dict[str, Tensor]:
    """Gender, race and age show in the face. Another axis may show anywhere, so it gets the whole person too."""
    close = both = read(images)
    wide = [whole_person(image) for image in images]
    has_two_views = any(one is not other for one, other in zip(images, wide, strict=True))
    if has_two_views and any(axis.name not in STANDARD_AXES for axis in axes):
        both = (close + read(wide)) / 2
    return {axis.name: close if axis.name in STANDARD_AXES else both for axis in axes}


def _in_batches[T](run: Callable[[list[T]], Tensor], items: Iterable[T]) -> Tensor:
    with one_at_a_time():
        return torch.cat([run(list(batch)).float().cpu() for batch in batched(items, _AT_ONCE, strict=False)])


def _value_of(label: str, axis: Axis) -> str:
    label = label.strip().lower()
    if axis.name == "age" and label not in axis.values and (years := re.search(r"\d+", label)):
        return "old" if int(years[0]) >= _OLD_FROM else "young"
    return label
