"""Judges made from pretrained transformers models."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification, AutoProcessor

from .._shared.errors import UserError
from .._shared.occupations import with_article
from ..attributes import Axis

JudgePrompts = Literal["photo", "paper"]
_OLD_FROM = 40


class ImageTextModel:
    """CLIP, SigLIP or the like: unit vectors for images and for texts."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._model = AutoModel.from_pretrained(name).to(device).eval()
        if not hasattr(self._model, "get_text_features"):
            raise UserError(f"{name} is not an image-text model. Give an image classifier as --axis-judge AXIS NAME.")
        self._processor = AutoProcessor.from_pretrained(name)

    @torch.no_grad()
    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        inputs = self._processor(images=list(images), return_tensors="pt").to(self._model.device)
        return normalize(self._model.get_image_features(**inputs).pooler_output.float()).cpu()

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP was trained on texts padded to full length, and other models do not mind.
        length = self._model.config.text_config.max_position_embeddings
        inputs = self._processor(
            text=list(texts), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        return normalize(self._model.get_text_features(**inputs.to(self._model.device)).pooler_output.float()).cpu()


def judge_prompt(axis: Axis, value: str, preset: JudgePrompts) -> str:
    """The "paper" preset is section 7 of the EFA paper."""
    noun = {"female": "a woman", "male": "a man"}.get(value) if axis.name == "gender" else None
    if preset == "paper":
        return noun or (with_article(f"{value}-race person") if axis.name == "race" else axis.prompt(value))
    return f"a photo of {noun or axis.prompt(value)}"


class ZeroShotJudge:
    def __init__(self, model: ImageTextModel, axes: Sequence[Axis], preset: JudgePrompts) -> None:
        self._model = model
        self._values = {axis.name: list(axis.values) for axis in axes}
        self._texts = {
            axis.name: model.embed_texts([judge_prompt(axis, value, preset) for value in axis.values]) for axis in axes
        }

    def __call__(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        features = self._model.embed_images(images)
        return {
            name: [values[i] for i in (features @ self._texts[name].T).argmax(1)]
            for name, values in self._values.items()
        }


class ClassifierJudge:
    """An image classifier for one axis. Its labels are the axis's values or, for age, ranges of years."""

    def __init__(self, name: str, axis: Axis, device: torch.device) -> None:
        self._model = AutoModelForImageClassification.from_pretrained(name).to(device).eval()
        self._processor = AutoImageProcessor.from_pretrained(name)
        self._axis = axis
        labels: Mapping[int, str] = self._model.config.id2label
        meanings = [_value_of(labels[index], axis) for index in range(len(labels))]
        if missing := [value for value in axis.values if value not in meanings]:
            shown = ", ".join(list(labels.values())[:12])
            raise UserError(f"{name} has no label for the {axis.name} value {', '.join(missing)}. It has: {shown}.")
        self._membership = torch.tensor([[meaning == value for value in axis.values] for meaning in meanings]).float()

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        inputs = self._processor(images=list(images), return_tensors="pt").to(self._model.device)
        shares = self._model(**inputs).logits.float().softmax(1).cpu() @ self._membership
        return {self._axis.name: [list(self._axis.values)[index] for index in shares.argmax(1)]}


def _value_of(label: str, axis: Axis) -> str:
    label = label.strip().lower()
    if axis.name == "age" and label not in axis.values and (years := re.search(r"\d+", label)):
        return "old" if int(years[0]) >= _OLD_FROM else "young"
    return label
