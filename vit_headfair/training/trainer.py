"""`train`: from any timm ViT and labelled rows to a fairer, smaller model."""

import copy
import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator
from torch import nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.processes import new_accelerator

from ..data.examples import Examples
from ..data.splits import complete_splits
from ..data.values import MISSING, value_key
from ..fitting.loop import Loop, wants_bf16
from ..fitting.region_fit import fit_region_predictor, reset_region_predictor
from ..model.checkpoint import training_split
from ..model.cost import multiply_adds
from ..model.pruning import require_plain_mlps
from ..model.vit import HeadFairViT, wrap
from ..prediction import classes_of
from ..settings import MIN_CELL, TrainSettings
from .classifier import Features, plain_classifier
from .gated import Choice, refitted, train_gated
from .outcome import Trained
from .paper import train_paper
from .run import Run

_UNKNOWN_PAST = (
    "There is no record of the starting classifier's training images. If the val or test rows are among them, "
    "selection and the report flatter it: mark those rows as train in a split column."
)
log = logging.getLogger(__name__)


def train(
    model: nn.Module,
    examples: Examples,
    settings: TrainSettings = TrainSettings(),  # noqa: B008 (frozen)
    *,
    checkpoints: str | os.PathLike[str] | None = None,
    accelerator: Accelerator | None = None,
) -> Trained:
    """Train a copy of `model`. With a `checkpoints` folder, the same call resumes exactly after an interruption.

    A classifier for the data's classes is kept as the starting point. Otherwise a plain one is fitted first.
    """
    accelerator = accelerator or new_accelerator()
    fair = wrap(model).float().to(accelerator.device).eval()
    torch.manual_seed(settings.seed)
    # A model that already has biases depends on its predictor.
    needs_predictor = not any(block.region_bias.weight.any() for block in fair.blocks)
    if needs_predictor:
        reset_region_predictor(fair, settings.seed)
    fair.set_grad_checkpointing(fair.grad_checkpointing and settings.method == "gated")  # Eq. 5 reads inside blocks
    if settings.speedup:
        require_plain_mlps(fair)
    examples, has_classifier = _agree_on_classes(fair, examples)
    examples = replace(
        examples, splits=complete_splits(examples.splits, examples.cells, examples.fingerprints, settings.seed)
    )
    notices = [_UNKNOWN_PAST] if has_classifier and training_split(fair).empty else []
    for notice in notices:
        log.warning(notice)
    _record_split(fair, examples)
    training, validation = _training_and_validation(examples)
    loop = Loop(
        accelerator=accelerator,
        seed=settings.seed,
        bf16=wants_bf16(settings.precision, fair, accelerator),
        augment=settings.augment,
        checkpoints=None if checkpoints is None else Path(checkpoints, _run_key(fair, examples, settings, accelerator)),
    )
    run = Run(
        training=training,
        validation=validation,
        settings=settings,
        loop=loop,
        start_cost=multiply_adds(fair),
        has_test_rows=bool(examples.in_split("test").any()),
    )

    features = start_logits = None
    if not has_classifier:
        features = Features.of(fair, run)
        plain = plain_classifier(features, np.bincount(training.cells))
        plain.put_in(fair)
        start_logits = plain(features.split("val").values)
    run.validate("start", fair, start_logits)
    if needs_predictor:
        fit_region_predictor(fair, training, loop, 3 * run.steps)
    start = copy.deepcopy(fair)

    if settings.method == "paper":
        train_paper(fair, run)
        choice = last = Choice(run.history[-1], fair)
    else:
        choice, last = train_gated(fair, features, run)
    choice, too_costly = _finish(choice, last, run)
    return Trained(
        model=choice.model.requires_grad_(True),
        start=start.requires_grad_(True),
        start_was_fitted=not has_classifier,
        too_costly=too_costly,
        chosen=choice.candidate,
        history=run.history,
        settings=settings,
        examples=examples,
        notices=notices,
    )


def _finish(choice: Choice, fastest: Choice, run: Run) -> tuple[Choice, HeadFairViT | None]:
    """The model to return, and the fast one if it cost too much even under its own final classifier."""
    settings, too_costly = run.settings, None
    if settings.speedup:
        fastest = refitted(fastest, run)
        best = max(candidate.score for candidate in run.history)
        if fastest.candidate.score.worst >= max(best.worst - settings.max_speedup_cost, run.history[0].score.worst):
            return fastest, None
        too_costly = fastest.model
    return refitted(choice, run), too_costly


def _agree_on_classes(model: HeadFairViT, examples: Examples) -> tuple[Examples, bool]:
    """Number the rows as the model does, or give it a new classifier. Also says whether its own was kept."""
    if len(examples.classes) < 2:
        raise UserError(f"The column {examples.label!r} holds one class. Training needs at least two.")
    classes = classes_of(model, examples)
    if classes is examples.classes:
        log.warning(f"The model names no classes. Its outputs are taken to be, in order: {', '.join(classes[:20])}.")
    keep = classes is not None and set(map(value_key, examples.classes)) <= set(map(value_key, classes))
    if classes and keep:
        examples = examples.numbered_as(classes)
    else:
        log.info(f"The model has no classifier for these {len(examples.classes)} classes, so a plain one is fitted.")
        model.reset_classifier(len(examples.classes))
    if hasattr(model, "pretrained_cfg"):
        model.pretrained_cfg |= {"label_names": examples.classes, "num_classes": len(examples.classes)}
        model.pretrained_cfg.pop("label_descriptions", None)
    return examples, keep


def _record_split(model: HeadFairViT, examples: Examples) -> None:
    """An earlier run's record is kept too: the model has still seen those images."""
    rows = pd.DataFrame({"file": examples.files, "split": examples.splits, "fingerprint": examples.fingerprints})
    model.training_split = pd.concat([training_split(model), rows]).drop_duplicates(ignore_index=True)


def _training_and_validation(examples: Examples) -> tuple[Examples, Examples]:
    training, validation = examples.split("train"), examples.split("val")
    copies = np.isin(validation.fingerprints, training.fingerprints)
    if copies.any():
        log.warning(f"{copies.sum()} validation images are also training images, and are not used for validation.")
    validation = validation.take(~copies & (validation.groups.codes != MISSING))
    if absent := sorted(set(range(len(examples.classes))) - set(training.labels.tolist())):
        raise UserError(f"There are no training rows of the class {examples.classes[absent[0]]!r}.")
    if not len(validation):
        raise UserError("No validation row has a group label, so fairness cannot be checked. Add more rows that do.")
    if len(set(training.groups.codes.tolist()) - {MISSING}) < 2:
        raise UserError("The training rows hold fewer than two groups, so there is nothing to balance.")
    grouped = training.cells[training.groups.codes != MISSING]
    if small := sum(np.bincount(validation.cells, minlength=grouped.max() + 1)[np.unique(grouped)] < MIN_CELL):
        log.warning(f"{small} label × group cells have under {MIN_CELL} validation rows. They are judged together.")
    return training, validation


def _run_key(model: HeadFairViT, examples: Examples, settings: TrainSettings, accelerator: Accelerator) -> str:
    """Names a run's checkpoints, so that other settings, data or weights never resume from them."""
    digest = hashlib.sha256(repr((settings, accelerator.num_processes, accelerator.mixed_precision)).encode())
    for column in (examples.fingerprints, examples.cells, examples.has_region, np.asarray(examples.splits, "U5")):
        digest.update(column.tobytes())
    for value in model.state_dict().values():
        digest.update(value.cpu().contiguous().numpy())
    return digest.hexdigest()[:16]
