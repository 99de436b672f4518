"""Settles a run's rows and its starting classifier, and refuses what cannot be trained on."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from efa_diffusers._shared.errors import UserError

from ..auditing.rows import refuse_lost_past
from ..data.examples import Examples
from ..data.splits import UNUSED, complete_splits
from ..matching import Hints, NoSuchClassesError, match
from ..model.from_transformers import TransformersClassifier
from ..model.last_layer import classifier_layers, drop_subset, set_classifier
from ..model.metadata import amend, label_names, set_task
from ..record import Past
from ..settings import MIN_CELL
from ..tasks import MISSING

log = logging.getLogger(__name__)


def with_splits(examples: Examples, past: Past, seed: int, notices: list[str]) -> Examples:
    refuse_lost_past([past], examples)
    splits = complete_splits(examples.splits, examples.strata, examples.units, seed, past.seen)
    if unused := int((splits == UNUSED).sum()):
        notices.append(
            f"{unused} held-out rows are not used, because their {examples.person} is in an earlier split too."
        )
    if examples.splits is not None:
        if moved := int((examples.in_split("val") & (splits == "train")).sum()):
            notices.append(f"The starting model has seen {moved} validation rows, so they were trained on instead.")
        if moved := int((examples.in_split("test") & (splits == "val")).sum()):
            notices.append(f"{moved} test rows served for validation, as the starting model has seen all the others.")
    return replace(examples, splits=splits)


def agree_on_classes(
    model: Any, examples: Examples, hints: Hints, notices: list[str], *, new_classifier: bool
) -> tuple[Examples, bool]:
    """Number the rows as the model does, or give a backbone a new classifier. Also says whether its own was kept."""
    if examples.tags is None and len(set(examples.labels.tolist())) < 2:
        raise UserError(f"The column {examples.label!r} holds one class. Training needs at least two.")
    if not new_classifier:
        try:
            numbered, by_name, notice = match(model, examples, hints)
        except NoSuchClassesError:
            pass
        else:
            names = label_names(model) if by_name and numbered.task.kind != "single-logit" else None
            set_task(model, replace(numbered.task, classes=names or numbered.task.classes))
            notices += [notice] if notice else []
            return numbered, True
    numbered = examples.for_task(hints.applied_to(examples.task))
    log.info(f"A plain linear classifier for these {len(examples.classes)} classes is fitted as the starting point.")
    _reset_classifier(model, numbered.task.outputs)
    amend(model, calibration=None)
    set_task(model, numbered.task)
    return numbered, False


def _reset_classifier(model: Any, outputs: int) -> None:
    drop_subset(model)
    if isinstance(model, TransformersClassifier):
        set_classifier(model, torch.zeros(outputs, classifier_layers(model)[0].weight.shape[1]), torch.zeros(outputs))
    else:
        weight: nn.Parameter = next(model.parameters())
        model.reset_classifier(outputs)
        model.to(weight).eval()


def covered_outputs(examples: Examples) -> list[int]:
    """The classes that the rows say something about."""
    if examples.tags is not None:
        return np.flatnonzero((examples.tags != MISSING).any(0)).tolist()
    return np.unique(examples.labels).tolist()


def training_and_validation(examples: Examples) -> tuple[Examples, Examples]:
    training, validation = examples.split("train"), examples.split("val")
    validation = validation.take(validation.groups.codes != MISSING)
    if not len(validation):
        people = (
            f" The rows of one {examples.person} stay together; if that column names no people, pass --person none."
        )
        raise UserError(
            "No validation row is left that has a group label and that the model has not seen, so fairness cannot be "
            f"checked. Add more rows.{people * bool(examples.person)}"
        )
    small = 0
    for (_, taught), (_, checked) in zip(training.questions(), validation.questions(), strict=True):
        if absent := sorted(set(range(len(taught.classes))) - set(taught.labels.tolist())):
            raise UserError(
                f"There are no training rows of the class {taught.classes[absent[0]]!r} in {taught.label!r}."
            )
        if not len(checked):
            raise UserError(f"No validation row has a label for {taught.label!r}.")
        grouped = np.unique(taught.cells[taught.groups.codes != MISSING])
        small += int((np.bincount(checked.cells, minlength=taught.cells.max() + 1)[grouped] < MIN_CELL).sum())
    if small:
        log.warning(f"{small} label × group cells have under {MIN_CELL} validation rows. They are judged together.")
    return training, validation
