"""`audit`: scores any classifier by group, on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from efa_diffusers._shared.errors import UserError

from ..data.examples import Examples
from ..data.values import value_key
from ..fitting.groups.few_labels import with_predicted_groups
from ..fitting.groups.mistakes import with_slices
from ..matching import Hints, match
from ..model.last_layer import features_and_outputs
from ..model.metadata import name_of
from ..model.vit import why_not_wrappable
from ..prediction import features_of, log_probabilities, over_rows
from ..record import past_of
from ..settings import MIN_CELL, Bounds, Rows
from ..tasks import MISSING
from .answers import Answers
from .heads import study_heads
from .report import Audit, people_of, score_table, summarise
from .rows import choose_rows
from .slices import describe_slices

OTHER_CLASSES = "(any other class)"
_MAX_TEACHING_ROWS = 4096


def audit(
    model: nn.Module,
    examples: Examples,
    *,
    before: nn.Module | None = None,
    rows: Rows = "held-out",
    classes: Sequence[str] | None = None,
    threshold: float | None = None,
    positive: str | None = None,
    bounds: Bounds = Bounds(),  # noqa: B008 (frozen)
    min_cell: int = MIN_CELL,
    heads: bool = True,
    seed: int = 0,
    save_groups: bool = False,
) -> Audit:
    """Measure whom a classifier fails. The model's mode and torch's random state are left as they were.

    Args:
        model: A timm model, or any classifier from `load`.
        examples: From `read_data` or `from_dataset`.
        before: An earlier model, to compare on the same rows.
        rows: By default the test rows, without those that either model is known to have seen.
        classes: The data's name for each output in order, or pairs such as `3=cat`, if the model's names differ.
        threshold: The score from which an answer is positive, in place of the model's own or 0.5.
        positive: Which of two classes is the positive one.
        bounds: Limits on the figures. `Audit.passed` says whether they are kept.
        min_cell: A cell with fewer rows is shown, but not ranked.
        heads: Map a ViT's attention heads.
        seed: For the intervals and the head maps.
        save_groups: Put model-labelled groups beside the files' names in the scores.
    """
    models, notices = [model] if before is None else [model, before], list[str]()
    chosen, description = choose_rows(examples, [past_of(each, examples) for each in models], rows, notices)
    matches = [match(each, examples, Hints(classes or (), threshold, positive)) for each in models]
    notices += dict.fromkeys(each.notice for each in matches if each.notice)
    numbered = [each.examples.take(chosen) for each in matches]
    if len({each.task.is_multi_label for each in numbered}) > 1:
        raise UserError("One model is multi-label and the other is not, so they cannot be compared.")
    has_groups = bool(examples.groups.names)
    if not has_groups and bounds != Bounds():
        raise UserError("Bounds compare groups. Name them with --group or --group-words.")
    if not has_groups:
        groups = _slices(models[-1], numbered[-1])
    elif _has_too_few_groups(numbered[0], min_cell):
        groups = _predicted_groups(models[-1], examples, chosen)
    else:
        groups = numbered[0]
    numbered = [replace(each, groupings=groups.groupings, groups_source=groups.groups_source) for each in numbered]
    listed = _listed_classes(numbered)
    answers, *earlier = (_answers(each, own, listed) for each, own in zip(models, numbered, strict=True))
    if earlier:
        earlier = [replace(earlier[0], positive=answers.positive)]
    scored, task = numbered[0], numbered[0].task
    facts: dict[str, Any] = {
        "model": name_of(model),
        "before_model": None if before is None else name_of(before),
        "threshold": task.threshold if task.is_binary else None,
        "rows": {"choice": rows, "count": len(scored), "of": len(examples), "description": description},
    }
    compared = earlier[0] if earlier else None
    if not has_groups:
        facts["slices"] = describe_slices(scored, answers, compared)
    results = summarise(
        scored, answers, compared, facts=facts, notices=notices, min_cell=min_cell, seed=seed, bounds=bounds
    )
    study = None
    if heads and (reason := why_not_wrappable(model)):
        notices.append(f"There are no head maps for this model: {reason}.")
    elif heads:
        with torch.random.fork_rng():
            study = study_heads(model, scored, min_cell=min_cell, seed=seed)
        results["heads"] = study.summary()
    # A slice says only how a model fared. A guessed group says something about a person.
    named = scored if save_groups or not has_groups or scored.groups_source is None else replace(scored, groupings={})
    return Audit(results, study, score_table(named, answers, compared), examples.left_out, examples.tables)


def _slices(model: nn.Module, scored: Examples) -> Examples:
    task = scored.task
    both = over_rows(model, scored, lambda batch: torch.cat(features_and_outputs(model, batch.images), 1), "features")
    features, outputs = both.split([both.shape[1] - task.outputs, task.outputs], 1)
    wrong = (task.decision_logits(outputs).argmax(2).numpy() != scored.answers) & (scored.answers != MISSING)
    return with_slices(scored, features, wrong.any(1))


def _has_too_few_groups(scored: Examples, min_cell: int) -> bool:
    """Labels that people gave are the better evidence, as long as there are enough of them in every cell."""
    sizes = np.unique(scored.cells[scored.groups.codes != MISSING], return_counts=True)[1]
    return scored.mostly_lacks_groups and (len(sizes) < 2 or int(sizes.min()) < min_cell)


def _predicted_groups(model: nn.Module, examples: Examples, chosen: np.ndarray) -> Examples:
    labelled = np.flatnonzero(examples.groups.codes != MISSING)
    needed = chosen.copy()
    needed[labelled[examples.take(labelled).at_most(_MAX_TEACHING_ROWS)]] = True
    rows = examples.take(needed)
    return with_predicted_groups(rows, features_of(model, rows)).take(chosen[needed])


def _listed_classes(numbered: list[Examples]) -> list[str]:
    """The classes that the report names: of a model with many, those that the rows hold, and then the rest as one."""
    own = numbered[0]
    if own.tags is not None:
        return [name for name, answers in zip(own.classes, own.tags.T, strict=True) if (answers >= 0).any()]
    keys = [set(map(value_key, each.classes)) for each in numbered]
    held = np.unique(own.labels)
    if all(each == keys[0] for each in keys) and len(own.classes) <= max(len(held) + 1, 2):
        return own.classes
    return [*(own.classes[label] for label in held), OTHER_CLASSES]


def _answers(model: nn.Module, examples: Examples, classes: list[str]) -> Answers:
    """With the classes in the report's order, so that two models' figures line up."""
    task = examples.task
    outputs = over_rows(model, examples, lambda batch: model(batch.images), "scoring")
    if outputs.shape[1:] != (task.outputs,):
        raise UserError(
            f"The model's num_classes is {task.outputs}, but it returns {list(outputs.shape[1:])} for an image."
        )
    raw, calibrated = log_probabilities(model, task, outputs)
    decisions, position = (
        task.decision_logits(outputs).argmax(2).numpy(),
        {value_key(name): index for index, name in enumerate(classes)},
    )
    places = np.array([position.get(value_key(name), -1) for name in task.classes])
    kept = np.flatnonzero(places >= 0)[np.argsort(places[places >= 0])]

    def listed(values: torch.Tensor) -> np.ndarray:
        if task.is_multi_label:
            return values[:, kept].numpy()
        rest = [values[:, :, torch.tensor(places < 0)].logsumexp(2, keepdim=True)] if len(kept) < len(classes) else []
        return torch.cat([values[:, :, kept], *rest], 2).numpy()

    scores, renumber = listed(raw if calibrated is None else calibrated), places % len(classes)
    return Answers(
        labels=examples.answers[:, kept] if task.is_multi_label else renumber[examples.answers],
        decisions=decisions[:, kept] if task.is_multi_label else renumber[decisions],
        scores=scores,
        probabilities=np.exp(scores),
        uncalibrated=None if calibrated is None else np.exp(listed(raw)),
        classes=classes,
        is_multi_label=task.is_multi_label,
        positive=1 if task.is_multi_label else int(renumber[task.positive]) if len(task.classes) == 2 else 0,
        groupings=examples.groupings,
        people=people_of(examples),
    )
