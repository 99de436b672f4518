"""`audit`: scores any timm classifier by group, on rows that it has not seen."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.report import write_report

from ..data.examples import Examples
from ..data.values import MISSING, value_key
from ..model.checkpoint import label_names, training_split
from ..model.vit import why_not_wrappable
from ..prediction import classes_of, over_rows
from ..settings import MIN_CELL, Rows
from .heads import HeadStudy, study_heads
from .metrics import measure


@dataclass(frozen=True)
class Audit:
    results: dict[str, Any]
    """What `results.json` holds."""
    heads: HeadStudy | None

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write `results.json` and `report.html`, and return the page's path. The page shows a few of the images."""
        from . import figures  # matplotlib is slow to import, and serving a model never needs it

        return write_report(
            Path(folder),
            self.results,
            "vit_headfair",
            "audit.html",
            chart=figures.cell_chart(self.results) if self.results["worst_cell"] else None,
            head_maps=self.heads and figures.head_maps(self.heads),
            overlays=self.heads and figures.overlays(self.heads),
        )


def audit(
    model: nn.Module,
    examples: Examples,
    *,
    before: nn.Module | None = None,
    rows: Rows = "held-out",
    classes: Sequence[str] | None = None,
    min_cell: int = MIN_CELL,
    heads: bool = True,
    seed: int = 0,
) -> Audit:
    """Score `model`, and `before` on the same rows. `classes` names their outputs if their own names do not match."""
    if min_cell < 1 or seed < 0:
        raise UserError("min_cell must be at least 1, and seed at least 0.")
    models = [model] if before is None else [model, before]
    notices: list[str] = []
    chosen, description = _choose_rows(examples, models, rows, notices)
    scored = examples.take(chosen)
    if not (grouped := int((scored.groups.codes != MISSING).sum())):
        raise UserError("None of the scored rows has a group label.")
    own, *earlier = (_numbered_for(each, scored, classes, notices) for each in models)
    results = _score(model, own, scored, min_cell, seed)
    results |= {"label": examples.label, "min_cell": min_cell, "seed": seed, "notices": notices}
    results["rows"] = {"choice": rows, "count": len(scored), "of": len(examples), "description": description}
    if before is not None:
        results["before"] = _score(before, earlier[0], scored, min_cell, seed)
    if grouped < len(scored):
        notices.append(f"{len(scored) - grouped} rows lack a group label. They count only where it is not needed.")
    if unranked := sum(cell["status"] != "ranked" for cell in results["cells"]):
        notices.append(
            f"{unranked} of {len(results['cells'])} label × group cells have under {min_cell} rows. The worst-group "
            "figure and the gaps say nothing about them."
        )
    study = None
    if heads and (reason := why_not_wrappable(model)):
        notices.append(f"There are no head maps for this model: {reason}.")
    elif heads:
        study = study_heads(model, own, min_cell=min_cell, seed=seed)
        results["heads"] = study.summary()
    return Audit(results, study)


def _recorded_in(examples: Examples, models: Sequence[nn.Module], splits: Sequence[str]) -> np.ndarray:
    records = [training_split(model) for model in models]
    images = {image for record in records for image in record.loc[record["split"].isin(splits), "fingerprint"]}
    return np.fromiter((image in images for image in examples.fingerprints), bool, len(examples))


def is_unseen(examples: Examples, models: Sequence[nn.Module]) -> np.ndarray:
    return ~_recorded_in(examples, models, ["train", "val"])


def _choose_rows(
    examples: Examples, models: Sequence[nn.Module], rows: Rows, notices: list[str]
) -> tuple[np.ndarray, str]:
    splits, unseen = examples.splits, is_unseen(examples, models)
    if rows == "all":
        chosen, description = np.ones(len(examples), bool), "all rows"
    elif rows != "held-out":
        chosen = _recorded_in(examples, models, [rows]) if splits is None else splits == rows
        description = f"the {rows} split"
    else:
        chosen, description = unseen, "all rows"
        if splits is not None:
            held_out = "test" if "test" in splits else "val"
            chosen, description = unseen & (splits == held_out), f"the {held_out} split"
        if not all(len(training_split(model)) for model in models):
            notices.append("There is no record of a model's training images. Make sure that these are not among them.")
        if any(len(training_split(model)) for model in models):
            description += ", without any image that training or selection saw"
    if not chosen.any():
        raise UserError(f"There is nothing to score in {description}. Pass --rows all to score every row regardless.")
    if seen := int((chosen & ~unseen).sum()):
        notices.append(f"Training or selection saw {seen} of these images, so the figures flatter the model.")
    return chosen, description


def _numbered_for(model: Any, examples: Examples, classes: Sequence[str] | None, notices: list[str]) -> Examples:
    names = list(classes) if classes else classes_of(model, examples)
    if names is None or len(names) != model.num_classes:
        raise UserError(
            f"The model has {model.num_classes} outputs, which cannot be matched with the classes in "
            f"{examples.label!r}. Train it first, or name every output in order with --classes."
        )
    if not classes and not label_names(model):
        notices.append(f"A model names no classes. Its outputs are taken to be, in order: {', '.join(names[:20])}.")
    return examples.numbered_as(names)


def _score(model: nn.Module, numbered: Examples, original: Examples, min_cell: int, seed: int) -> dict[str, Any]:
    logits = over_rows(model, numbered, lambda batch: model(batch.images), "scoring")
    if not logits.isfinite().all():
        raise UserError("The model's outputs are not finite numbers. Its weights are damaged.")
    # In the data's spelling, so that two models' cells line up.
    spelling = {value_key(name): name for name in original.classes}
    names = [spelling.get(value_key(name), name) for name in numbered.classes]
    scores = logits.double().log_softmax(1).numpy()
    return measure(scores, numbered.labels, names, numbered.groupings, min_cell=min_cell, seed=seed)
