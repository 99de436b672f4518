"""Runs a classifier over labelled rows or over image files."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.progress import progress

from .data.assembly import listed
from .data.batches import Batch, Preprocessor
from .data.examples import Examples, Picture
from .data.images import UNREADABLE, files_under, open_image
from .data.values import positive_class
from .data.workers import in_order
from .model.last_layer import features_and_outputs
from .model.metadata import label_names, metadata_of
from .tasks import Task

BATCH_SIZE = 32
log = logging.getLogger(__name__)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards every layer is in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def over_rows(model: nn.Module, examples: Examples, function: Callable[[Batch], Tensor], description: str) -> Tensor:
    """`function` of every batch, joined on the CPU, with the model in evaluation mode."""
    batches = Preprocessor(model).in_turn(examples, BATCH_SIZE)
    with evaluating(model):
        bar = progress(batches, description, math.ceil(len(examples) / BATCH_SIZE), leave=False)
        # A copy, because a slice such as the class token would keep its whole batch alive.
        return torch.cat([function(batch).to("cpu", torch.float32, copy=True) for batch in bar])


def features_of(model: nn.Module, examples: Examples) -> Tensor:
    """What the last layer reads, for every row."""
    return over_rows(model, examples, lambda batch: features_and_outputs(model, batch.images)[0], "features").double()


def own_task(model: Any) -> Task:
    """What the model says of its outputs. Those that it does not name are numbered."""
    about, names = metadata_of(model), label_names(model)
    threshold = about.threshold or 0.5
    if model.num_classes == 1:
        classes = [about.negative_class or f"not {names[0]}", names[0]] if names else ["0", "1"]
        return Task(classes, "single-logit", threshold)
    classes = names or list(map(str, range(model.num_classes)))
    if about.kind == "multi-label":
        return Task(classes, about.kind, threshold)
    positive = positive_class(classes) if about.positive is None else about.positive
    return Task(classes, threshold=threshold, positive=0 if positive == 0 else 1)


def log_probabilities(model: nn.Module, task: Task, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
    """`[rows, questions, answers]`: the model's own, and the calibrated ones if it has a calibration."""
    if not outputs.isfinite().all():
        raise UserError("The model's outputs are not finite numbers. Its weights are damaged.")
    logits, calibration = task.answer_logits(outputs.double()), metadata_of(model).calibration
    return logits.log_softmax(2), calibration.log_probabilities(logits, task) if calibration else None


def transform_for(model: nn.Module) -> Callable[[str | os.PathLike[str] | Image.Image], Tensor]:
    """A function from a path or an unconverted PIL image to the `[C, H, W]` input that every command gives the model.

    Unlike timm's transform, it turns photographs upright, scales deep greys and puts transparency on white.
    """
    preprocessor = Preprocessor(model)
    return lambda image: preprocessor.normalise(preprocessor.pixels(Picture(open_image(image), None)))[0]


def predict(
    model: Any,
    paths: Iterable[str | os.PathLike[str]],
    *,
    threshold: float | None = None,
    all_classes: bool = False,
    skip_bad_rows: bool = False,
) -> pd.DataFrame:
    """For each image its `file`, the model's `label`, the `probability` that this is right, and the raw `score`.

    The probability is calibrated if `train` made the model, and is otherwise the score. A multi-label model's labels
    are joined by `|`, and it always gives each class's probability.

    Args:
        model: From `load` or `train`.
        paths: Image files, or folders that stand for all the images under them.
        threshold: The score from which the answer is the positive class, in place of the model's own.
        all_classes: Add a column `probability_NAME` for each class.
        skip_bad_rows: List unreadable images and go on without them.
    """
    if not model.num_classes:
        raise UserError("The model has no classifier. Train it first.")
    task = own_task(model) if threshold is None else replace(own_task(model), threshold=threshold)
    preprocessor, chunks = Preprocessor(model), list(batched(_image_files(paths), BATCH_SIZE, strict=False))

    def read(files: Sequence[Path]) -> dict[Path, Any]:
        return {file: _pixels_or_problem(preprocessor, file) for file in files}

    tables, unreadable = [], []
    with evaluating(model):
        for images in progress(in_order(read, chunks, preprocessor.workers), "classifying", len(chunks), leave=False):
            unreadable += [(file, problem) for file, problem in images.items() if isinstance(problem, str)]
            if good := {file: pixels for file, pixels in images.items() if not isinstance(pixels, str)}:
                outputs = model(preprocessor.normalise(list(good.values()))).float().cpu()
                tables.append(pd.DataFrame({"file": map(str, good)} | _answers(model, task, outputs, all_classes)))
    if unreadable and not (skip_bad_rows and tables):
        raise UserError(listed("Unreadable images", unreadable) + "\nFix them, or pass --skip-bad-rows.")
    if unreadable:
        log.warning(listed("Unreadable images", unreadable))
    return pd.concat(tables, ignore_index=True)


def _image_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    files, others = [], []
    for path in map(Path, paths):
        images, rest = files_under(path) if path.is_dir() else ([path], [])
        files += images
        others += [(file, "hidden, or not a known type of image") for file in rest]
    if others:
        log.warning(listed("Left out", others))
    if not files:
        raise UserError("There are no images to classify.")
    return list(dict.fromkeys(files))


def _pixels_or_problem(preprocessor: Preprocessor, file: Path) -> np.ndarray | str:
    try:
        return preprocessor.pixels(Picture(open_image(file), None))[0]
    except UNREADABLE as error:
        return str(error)


def _answers(model: nn.Module, task: Task, outputs: Tensor, all_classes: bool) -> dict[str, Any]:
    raw, calibrated = log_probabilities(model, task, outputs)
    scores, probabilities = raw.exp().numpy(), (raw if calibrated is None else calibrated).exp().numpy()
    decisions, classes = task.decision_logits(outputs).argmax(2).numpy(), np.array(task.classes, object)
    columns: dict[str, Any]
    if task.is_multi_label:
        columns, by_class = {"label": ["|".join(classes[row == 1]) for row in decisions]}, probabilities[:, :, 1]
    else:
        chosen, by_class = (np.arange(len(outputs)), 0, decisions[:, 0]), probabilities[:, 0]
        columns = {"label": classes[decisions[:, 0]], "probability": probabilities[chosen], "score": scores[chosen]}
    if all_classes or task.is_multi_label:
        columns |= {f"probability_{name}": column for name, column in zip(classes, by_class.T, strict=True)}
    return columns
