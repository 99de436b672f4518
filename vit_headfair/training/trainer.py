"""`train`: from a classifier or a backbone, and labelled rows, to a fairer model."""

import copy
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from timm.data import resolve_input_data_config
from torch import nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.keys import key_of, weights_key
from efa_diffusers._shared.processes import new_accelerator

from ..data.batches import Preprocessor
from ..data.examples import Examples
from ..fitting.loop import Loop, wants_bf16
from ..fitting.region_fit import fit_region_predictor, reset_region_predictor
from ..matching import Hints
from ..model.cost import multiply_adds
from ..model.last_layer import require_linear_ending, subset_of
from ..model.metadata import amend, name_of
from ..model.pruning import require_plain_mlps
from ..model.vit import HeadFairViT, why_not_wrappable, wrap
from ..record import past_of, record_run
from ..settings import TrainSettings
from .calibration import fit_calibration
from .classifier import Features, balanced_classifier
from .gated import Choice, refitted, train_gated
from .no_groups import train_without_groups
from .outcome import Trained
from .paper import train_paper
from .preparation import agree_on_classes, covered_outputs, with_splits
from .run import Run
from .selection import is_acceptable
from .start import start_run
from .subsets import narrowed, widened

_UNKNOWN_PAST = (
    "There is no record of the starting classifier's training images. If the val or test rows are among them, "
    "selection and the report flatter it: mark those rows as train in a split column."
)
log = logging.getLogger(__name__)


class _Models(NamedTuple):
    start: Any
    choice: Choice
    too_costly: Choice | None = None


def train(
    model: nn.Module,
    examples: Examples,
    settings: TrainSettings = TrainSettings(),  # noqa: B008 (frozen)
    *,
    classes: Sequence[str] | None = None,
    threshold: float | None = None,
    positive: str | None = None,
    new_classifier: bool = False,
    checkpoints: str | os.PathLike[str] | None = None,
    accelerator: Accelerator | None = None,
) -> Trained:
    """Train a copy of `model`. A plain ViT gets the whole method, and any other classifier a new last layer.

    Args:
        model: A classifier for the data's classes, which is the starting point, or a backbone: a model that has no
            classifier, or ImageNet's. On a backbone, a plain classifier is fitted first.
        examples: From `read_data` or `from_dataset`.
        settings: How to train.
        classes: The data's name for each output in order, or pairs such as `3=cat`, if the model's names differ.
        threshold: The score from which an answer is positive. The model is made fair at it, and keeps it.
        positive: Which of two classes is the positive one.
        new_classifier: Use the model as a backbone, whatever classifier it has.
        checkpoints: A folder with which the same call resumes exactly after an interruption.
        accelerator: For several processes or a precision of your own.
    """
    accelerator, notices = accelerator or new_accelerator(), list[str]()
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        obstacle, past = why_not_wrappable(model), past_of(model, examples)
        whole: Any = (copy.deepcopy(model) if obstacle else wrap(model)).float().to(accelerator.device).eval()
        split = with_splits(examples, past, settings.seed, notices)
        hints = Hints(classes or (), threshold, positive)
        numbered, has_classifier = agree_on_classes(whole, split, hints, notices, new_classifier=new_classifier)
        notices += [_UNKNOWN_PAST] if has_classifier and past.source != "record" else []
        record_run(whole, split, settings.seed)
        covered = covered_outputs(numbered)
        is_partial = len(covered) < len(numbered.classes)
        if is_partial:
            obstacle = (
                f"the data holds {len(covered)} of its {len(numbered.classes)} classes, and the others must not change"
            )
        elif subset_of(whole):
            raise UserError("This model was fixed for some of its classes. Train the original on all of them.")
        elif not numbered.groups.names:
            obstacle = "without groups, nothing could show that further training helps"
        if obstacle and (settings.speedup or settings.method == "paper" or not settings.balance):
            raise UserError(f"Only this model's last layer can be refitted, with the groups balanced: {obstacle}.")
        notices += [f"Only the model's last layer is refitted, because {obstacle}."] if obstacle else []

        fair, rows = narrowed(whole, numbered, covered) if is_partial else (whole, numbered)
        run = _new_run(fair, rows, settings, checkpoints, accelerator)
        features = start_run(fair, run, notices, has_classifier=has_classifier)
        for notice in notices if accelerator.is_main_process else ():
            log.warning(notice)
        models = (_train_last_layer if obstacle else _train_vit)(fair, run, features)
        weights = _population_weights(run, is_carved=not examples.in_split("val").any())

        def finished(choice: Choice) -> Any:
            final = widened(whole, choice.model, numbered, covered) if is_partial else choice.model
            outputs = run.outputs[choice.candidate.name]
            is_start = choice.candidate is run.history[0]
            if not is_start:
                amend(
                    final,
                    calibration=fit_calibration(outputs, run.validation, weights, covered[: numbered.task.outputs]),
                )
            final.source_name = f"{name_of(model)}, made fairer" if not is_start else name_of(model)
            return _trainable(final)

        start = whole if is_partial else models.start
        start.source_name = name_of(model) if has_classifier else f"a plain linear classifier on {name_of(model)}"
        return Trained(
            model=finished(models.choice),
            start=_trainable(start),
            start_was_fitted=not has_classifier,
            too_costly=models.too_costly and finished(models.too_costly),
            chosen=models.choice.candidate,
            history=run.history,
            settings=settings,
            examples=split if is_partial else numbered,
            notices=notices,
        )


def _trainable(model: Any) -> Any:
    model.requires_grad_(True)
    if isinstance(model, HeadFairViT):
        model.set_bias_mask(any(block.region_bias.weight.any() for block in model.blocks))
    return model


def _new_run(
    model: Any,
    examples: Examples,
    settings: TrainSettings,
    checkpoints: str | os.PathLike[str] | None,
    accelerator: Accelerator,
) -> Run:
    require_linear_ending(model, Preprocessor(model).batch(examples, np.arange(1)).images)
    # A model that already has biases depends on its predictor.
    if isinstance(model, HeadFairViT) and not any(block.region_bias.weight.any() for block in model.blocks):
        reset_region_predictor(model, settings.seed)
        model.set_bias_mask(False)
    loop = Loop(
        accelerator=accelerator,
        seed=settings.seed,
        bf16=wants_bf16(settings.precision, model, accelerator),
        augment=settings.augment,
        checkpoints=None
        if checkpoints is None
        else Path(checkpoints, _run_key(model, examples, settings, accelerator)),
    )
    return Run(
        training=examples.split("train"),
        validation=examples.split("val"),
        settings=settings,
        loop=loop,
        start_cost=multiply_adds(model) if isinstance(model, HeadFairViT) else 1,
        has_test_rows=bool(examples.in_split("test").any()),
    )


def _train_last_layer(model: Any, run: Run, features: Features | None) -> _Models:
    features = features or Features.of(model, run)
    if len(run.training.groups.names) == 1:
        return _Models(model, train_without_groups(model, features, run))
    balanced, classifier = copy.deepcopy(model), balanced_classifier(features)
    classifier.put_in(balanced)
    candidate = run.validate("balanced classifier", balanced, classifier(features.split("val").values))
    choice = (
        Choice(candidate, balanced)
        if is_acceptable(candidate, run.history)
        else Choice(run.history[0], copy.deepcopy(model))
    )
    return _Models(model, refitted(choice, run, features))


def _train_vit(model: HeadFairViT, run: Run, features: Features | None) -> _Models:
    settings = run.settings
    model.set_grad_checkpointing(model.grad_checkpointing and settings.method == "gated")  # Eq. 5 reads inside blocks
    if settings.speedup:
        require_plain_mlps(model)
    if not model.bias_mask:
        fit_region_predictor(model, run.training, run.loop, 3 * run.steps)
    start = copy.deepcopy(model)
    if settings.method == "paper":
        train_paper(model, run)
        return _Models(start, Choice(run.history[-1], model))
    choice, fastest = train_gated(model, features, run)
    if not settings.speedup:
        return _Models(start, refitted(choice, run))
    fastest = refitted(fastest, run, name="final classifier, fast")
    best = max(candidate.score for candidate in run.history)
    if fastest.candidate.score.worst >= max(best.worst - settings.max_speedup_cost, run.history[0].score.worst):
        return _Models(start, fastest)
    return _Models(start, refitted(choice, run), fastest)


def _population_weights(run: Run, *, is_carved: bool) -> np.ndarray:
    """Validation rows that were given stand for the population. Carved ones favour small cells, which this undoes."""
    cells = run.validation.cells
    if not is_carved:
        return np.ones(len(cells))
    return np.bincount(np.append(run.training.cells, cells))[cells] / np.bincount(cells)[cells]


def _run_key(model: nn.Module, examples: Examples, settings: TrainSettings, accelerator: Accelerator) -> str:
    """Names a run's checkpoints, so that other settings, images, regions or weights never resume from them."""
    rows = (
        examples.fingerprints,
        examples.regions,
        examples.cells,
        examples.answers,
        np.asarray(examples.splits, "U6"),
    )
    preprocessing = resolve_input_data_config(model), getattr(model, "image_processor", None) is None
    processes = accelerator.num_processes, accelerator.mixed_precision
    return key_of(settings, examples.task, rows, preprocessing, processes, weights_key(model))
