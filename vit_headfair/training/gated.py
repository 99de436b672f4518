"""The default method: balance the groups, learn gates and biases, and prune in rounds while validation holds."""

import copy
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.batches import Batch, Preprocessor
from ..fitting.sampling import Sampler, answer_weights
from ..model.cost import count_heads
from ..model.last_layer import features_and_outputs
from ..model.layout import layout_of
from ..model.vit import HeadFairViT
from ..tasks import Task
from .classifier import Features, balanced_classifier, final_classifier
from .paper import head_scores, set_fixed_bias
from .run import Run
from .selection import Candidate, Score, is_acceptable
from .shrinking import Saliency, channel_gates, saliency_of, shrink
from .tuning import tuned_weights

GATE_RATE = 0.02
BIAS_RATE = 0.05
SPARSITY = 0.2
DISTILLATION = 4.0
HEAD_ROUNDS = 4
SPEEDUP_ROUNDS = 5
# Norms, residual sums and the stem do not shrink, and thin matrices run less efficiently.
SPEEDUP_MARGIN = 1.2


@dataclass
class Choice:
    candidate: Candidate
    model: Any


def train_gated(model: HeadFairViT, features: Features | None, run: Run) -> tuple[Choice, Choice]:
    """Returns the smallest acceptable model, and the one that the last round left."""
    settings = run.settings
    weights = answer_weights(run.training) if settings.balance else np.ones(run.training.answers.shape)
    sampler = Sampler(run.training, weights, settings.batch)
    choice = Choice(run.history[0], copy.deepcopy(model))

    def accept(name: str, logits: Tensor | None = None) -> bool:
        nonlocal choice
        candidate = run.validate(name, model, logits)
        if is_acceptable(candidate, run.history):
            choice = Choice(candidate, copy.deepcopy(model))
        return choice.candidate is candidate

    if settings.balance:
        features = features or Features.of(model, run)
        classifier = balanced_classifier(features)
        classifier.put_in(model)
        accept("balanced classifier", classifier(features.split("val").values))
    if settings.bias_mask and settings.fixed_lambda is not None:
        set_fixed_bias(model, head_scores(model, run), settings.fixed_lambda, settings.bias_threshold)
    model, saliency, outputs = _learn_gates_and_judge_mask(model, run, sampler)
    if not accept("learned gates", outputs):
        model = copy.deepcopy(choice.model)

    teacher, heads, channels = choice.model, count_heads(model), sum(layout_of(model).mlp_widths)
    for number, share in enumerate(_shares_kept(run), 1):
        saliency = shrink(model, saliency, round(share * heads), round(share * channels), run)
        # Only when needed: on skewed rows, more training draws a model back toward the shortcut.
        if not accept(f"round {number}"):
            saliency = _learn_gates(model, teacher, run, sampler, max(1, run.steps // 2))
            accept(f"round {number}, retrained")
    return choice, Choice(run.history[-1], model)


def _learn_gates_and_judge_mask(model: HeadFairViT, run: Run, sampler: Sampler) -> tuple[HeadFairViT, Saliency, Tensor]:
    """The bias mask costs time and rules out the stock formats, so it stays only if the worst cell clearly needs it."""

    def validated(model: HeadFairViT, saliency: Saliency) -> tuple[HeadFairViT, Saliency, Tensor]:
        return model, saliency, run.over_rows(model, run.validation, lambda batch: model(batch.images), "validating")

    def without_mask(model: HeadFairViT) -> HeadFairViT:
        plain = copy.deepcopy(model)
        plain.set_bias_mask(False)
        return plain

    def falls_short(outputs: Tensor) -> bool:
        return Score.of(masked[2], run.validation).is_clearly_above(Score.of(outputs, run.validation))

    if not run.settings.bias_mask or run.settings.fixed_lambda is not None:
        return validated(model, _learn_gates(model, None, run, sampler, run.steps))
    untrained = without_mask(model)
    model.set_bias_mask(True)
    masked = validated(model, _learn_gates(model, None, run, sampler, run.steps))
    plain = validated(without_mask(model), masked[1])
    if falls_short(plain[2]):  # perhaps only because the other weights have come to lean on it
        plain = validated(untrained, _learn_gates(untrained, None, run, sampler, run.steps))
    return masked if falls_short(plain[2]) else plain


def refitted(choice: Choice, run: Run, features: Features | None = None, name: str = "final classifier") -> Choice:
    """The model under a final classifier, unless that is switched off or does clearly worse."""
    if not (run.settings.method == "gated" and run.settings.balance and run.settings.refit):
        return choice
    model = copy.deepcopy(choice.model)
    classifier, logits = final_classifier(features or Features.of(model, run), learn_from_validation=run.has_test_rows)
    classifier.put_in(model)
    candidate = run.validate(name, model, logits)
    return Choice(candidate, model) if is_acceptable(candidate, [run.history[0], choice.candidate]) else choice


def _shares_kept(run: Run) -> list[float]:
    settings = run.settings
    if settings.speedup:
        return list(np.geomspace(1, 1 / (settings.speedup * SPEEDUP_MARGIN), SPEEDUP_ROUNDS + 1)[1:])
    if settings.prune and settings.max_pruned:
        return list(np.linspace(1, 1 - settings.max_pruned, HEAD_ROUNDS + 1)[1:])
    return []


def _learn_gates(model: HeadFairViT, teacher: HeadFairViT | None, run: Run, sampler: Sampler, steps: int) -> Saliency:
    settings, task = run.settings, run.training.task
    head_gates = [block.attn.norm.weight for block in model.blocks]

    def loss(batch: Batch, weights: Tensor) -> Tensor:
        features, logits, outputs = _forward(model, batch.images, task)
        total = task.loss(outputs, batch.labels, weights)
        if settings.prune:
            total = total + SPARSITY * torch.cat(head_gates).abs().mean()
        if teacher is not None:
            with torch.no_grad():
                targets = _forward(teacher, batch.images, task)[:2]
            # Features as well as logits, which a shortcut could match on nearly every training row.
            total = total + DISTILLATION * sum(map(_relative_error, (features, logits), targets, strict=True))
        return total

    narrowing: AbstractContextManager[list[Tensor]] = channel_gates(model) if settings.speedup else nullcontext([])
    with narrowing as mlp_gates, tuned_weights(model, run) as groups:
        groups.append({"params": head_gates + mlp_gates, "lr": GATE_RATE})
        if model.bias_mask and settings.bias_mask and settings.fixed_lambda is None:
            groups.append({"params": [block.region_bias.weight for block in model.blocks], "lr": BIAS_RATE})
        optimizer = run.loop.minimise(
            model,
            groups,
            loss,
            preprocessor=Preprocessor(model),
            sampler=sampler,
            steps=steps,
            description=f"{count_heads(model)} heads",
        )
    return Saliency(saliency_of(head_gates, optimizer), saliency_of(mlp_gates, optimizer))


def _forward(model: HeadFairViT, images: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
    """The features, the centred logits of each question, and the outputs."""
    features, outputs = features_and_outputs(model, images)
    logits = task.decision_logits(outputs.float())
    return features.float(), logits - logits.mean(2, keepdim=True), outputs


def _relative_error(values: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(values, target) / target.square().mean().clamp_min(1e-6)
