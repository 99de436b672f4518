"""Runs a classifier over labelled rows or over image files."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from efa_diffusers._shared.errors import UserError

from .data.assembly import listed
from .data.batches import Batch, Preprocessor
from .data.examples import Examples, Picture
from .data.images import UNREADABLE, as_rgb, images_under, open_upright
from .model.checkpoint import label_names

BATCH_SIZE = 32
log = logging.getLogger(__name__)


@torch.no_grad()
def over_rows(model: nn.Module, examples: Examples, function: Callable[[Batch], Tensor], description: str) -> Tensor:
    """`function` of every batch, joined on the CPU, with the model in evaluation mode."""
    preprocessor = Preprocessor(model.eval())
    starts = tqdm(range(0, len(examples), BATCH_SIZE), description, leave=False, disable=None)
    chunks = (np.arange(start, min(start + BATCH_SIZE, len(examples))) for start in starts)
    # A copy, because a slice such as the class token would keep its whole batch alive.
    return torch.cat(
        [function(preprocessor.batch(examples, rows)).to("cpu", torch.float32, copy=True) for rows in chunks]
    )


def classes_of(model: Any, examples: Examples) -> list[str] | None:
    """The model's class names. One that has none, and as many outputs as the data has classes, gets the data's."""
    if names := label_names(model):
        return names
    return examples.classes if model.num_classes == len(examples.classes) else None


@torch.no_grad()
def predict(model: Any, paths: Iterable[str | os.PathLike[str]], *, skip_bad_rows: bool = False) -> pd.DataFrame:
    """The `file`, `label` and `probability` for each image. A folder stands for all the images under it."""
    files = [file for path in map(Path, paths) for file in (images_under(path) if path.is_dir() else [path])]
    if not files:
        raise UserError("There are no images to classify.")
    if not model.num_classes:
        raise UserError("The model has no classifier. Train it first.")
    preprocessor = Preprocessor(model.eval())
    names: Sequence[object] = label_names(model) or range(model.num_classes)
    rows, unreadable = [], []
    for start in tqdm(range(0, len(files), BATCH_SIZE), "classifying", leave=False, disable=None):
        read = []
        for file in files[start : start + BATCH_SIZE]:
            try:
                read.append((file, preprocessor.pixels(Picture(as_rgb(open_upright(file)), None))[0]))
            except UNREADABLE as error:
                unreadable.append(f"{file}: {error}")
        if read:
            best = model(preprocessor.normalise([pixels for _, pixels in read])).float().softmax(1).max(1)
            answers = zip(read, best.indices.tolist(), best.values.tolist(), strict=True)
            rows += [(str(file), str(names[index]), probability) for (file, _), index, probability in answers]
    if unreadable:
        if not skip_bad_rows:
            raise UserError(listed("Unreadable images", unreadable) + "\nFix them, or pass --skip-bad-rows.")
        log.warning(listed("Unreadable images", unreadable))
    return pd.DataFrame(rows, columns=["file", "label", "probability"])
