"""What a model needs beside its weights and timm's config. A checkpoint keeps it under `headfair` in `config.json`."""

import json
import re
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pydantic
import torch
from huggingface_hub import constants
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.formats import parse_versioned
from efa_diffusers._shared.outputs import digest

from ..tasks import Task
from .processors import ImageProcessor

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SPLIT = "split.csv"
KEY = "headfair"
RECORD_COLUMNS = ["file", "split", "fingerprint", "sketch", "person"]
_PLACEHOLDER = re.compile(r"LABEL_\d+")


class Calibration(pydantic.BaseModel, extra="forbid"):
    """A scale for each question's logits and an offset for each answer's, which undo what balancing did to them."""

    outputs: list[pydantic.NonNegativeInt]
    """Those that training covered. The probabilities of the others stay as they are."""
    scales: list[pydantic.FiniteFloat]
    offsets: list[list[pydantic.FiniteFloat]]

    def log_probabilities(self, logits: Tensor, task: Task) -> Tensor:
        """From and to `[rows, questions, answers]`."""
        raw, scales, offsets = logits.log_softmax(2), torch.tensor(self.scales)[:, None], torch.tensor(self.offsets)
        if task.kind != "single-label":
            raw[:, self.outputs] = (logits[:, self.outputs] * scales + offsets).log_softmax(2)
        else:
            covered = raw[:, :, self.outputs]
            raw[:, :, self.outputs] = (covered * scales + offsets).log_softmax(2) + covered.logsumexp(2, keepdim=True)
        return raw


class RunSummary(pydantic.BaseModel, extra="forbid"):
    """Lets someone who holds a training run's data repeat its split. No hash here covers a single image."""

    options: str
    """Those that name the columns."""
    seed: pydantic.NonNegativeInt
    seen: str
    """One hash of all the images that training and selection saw."""
    parts: pydantic.PositiveInt
    samples: list[str]
    """Hashes of a few of the `parts` into which the images fall, which recognise the data after it has changed."""


class Metadata(pydantic.BaseModel, extra="forbid"):
    format_version: int = 1
    outputs: int = 0
    """Of the classifier that the next five fields describe."""
    kind: Literal["single-label", "single-logit", "multi-label"] | None = None
    threshold: float | None = None
    positive: Literal[0, 1] | None = None
    negative_class: str | None = None
    calibration: Calibration | None = None
    image_processor: ImageProcessor | None = None
    runs: list[RunSummary] = []


def metadata_of(model: Any) -> Metadata:
    """Without what it says of a classifier that the model no longer has."""
    held = getattr(model, "headfair_metadata", None) or Metadata()
    if held.outputs == model.num_classes:
        return held
    return Metadata(outputs=model.num_classes, image_processor=held.image_processor, runs=held.runs)


def amend(model: Any, **fields: Any) -> None:
    model.headfair_metadata = metadata_of(model).model_copy(update=fields)
    model.image_processor = model.headfair_metadata.image_processor


def label_names(model: Any) -> list[str] | None:
    """The names of the model's outputs, unless they are placeholders or belong to a classifier that it has lost."""
    names = getattr(model, "pretrained_cfg", {}).get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), names.get(index)) for index in range(len(names))]
    if not names or len(names) != model.num_classes or all(_PLACEHOLDER.fullmatch(str(name)) for name in names):
        return None
    return [str(name) for name in names]


def name_of(model: Any) -> str:
    """For reports, which get passed around: never a whole path."""
    architecture = getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__)
    return getattr(model, "source_name", architecture)


def set_task(model: Any, task: Task) -> None:
    names = task.classes[-task.outputs :]
    if names != label_names(model):
        model.pretrained_cfg = getattr(model, "pretrained_cfg", {}) | {"label_names": names}
        model.pretrained_cfg.pop("label_descriptions", None)
    model.pretrained_cfg["num_classes"] = task.outputs
    negative = task.classes[0] if task.kind == "single-logit" else None
    amend(model, kind=task.kind, threshold=task.threshold, positive=task.positive, negative_class=negative)


def training_split(model: nn.Module) -> pd.DataFrame:
    """A row for each image in the model's training runs. Empty if there is no record."""
    return getattr(model, "training_split", pd.DataFrame()).reindex(columns=RECORD_COLUMNS, fill_value="")


def kept_records() -> Path:
    """Where `push` leaves a copy of the record, under the hash of the weights."""
    return Path(constants.HF_ASSETS_CACHE, "vit_headfair", "records")


def read_beside_weights(model: Any, folder: Path) -> None:
    """Give a model that was loaded from `folder` its metadata and its record of training images."""
    if (saved := json.loads((folder / CONFIG).read_bytes()).get(KEY)) is not None:
        model.headfair_metadata = parse_versioned(Metadata, saved, f"{KEY!r} in {folder / CONFIG}")
        amend(model)
    record = folder / SPLIT
    if not record.exists() and kept_records().exists() and (folder / WEIGHTS).exists():
        record = kept_records() / f"{digest(folder / WEIGHTS)}.csv"
    if record.exists():
        try:
            model.training_split = pd.read_csv(record, dtype=str, keep_default_na=False)
            model.training_split[["split", "fingerprint"]]
        except (ValueError, KeyError) as error:
            raise UserError(f"{record} is damaged: it is not the record of images that training wrote.") from error
