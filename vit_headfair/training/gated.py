"""The default method: balance the groups, learn gates and biases, and prune in rounds while validation holds."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.batches import Batch, Preprocessor
from ..model.cost import count_heads
from ..model.layout import layout_of
from ..model.vit import HeadFairViT
from .classifier import Features
from .paper import head_scores, set_fixed_bias
from .run import Run
from .sampling import Sampler, balanced_weights, weighted_loss
from .selection import Candidate, is_acceptable
from .shrinking import channel_gates, saliency, shrink_channels, shrink_heads
from .tuning import tuned_weights

GATE_RATE = 0.02
BIAS_RATE = 0.05
SPARSITY = 0.2
DISTILLATION = 4.0
HEAD_ROUNDS = 4
SPEEDUP_ROUNDS = 7
# Norms, residual sums and the stem do not shrink, and thin matrices run less efficiently.
SPEEDUP_MARGIN = 1.2


@dataclass
class Choice:
    candidate: Candidate
    model: HeadFairViT


def train_gated(model: HeadFairViT, features: Features, run: Run) -> Choice:
    """Train `model` through every round, and return the smallest acceptable model met on the way."""
    settings = run.settings
    weights = balanced_weights(run.training) if settings.balance else np.ones(len(run.training))
    choice = Choice(run.history[0], copy.deepcopy(model))

    def consider(name: str, logits: Tensor | None = None) -> Choice:
        candidate = run.validate(name, model, logits)
        return Choice(candidate, copy.deepcopy(model)) if is_acceptable(candidate, run.history) else choice

    if settings.balance:
        features.fit(model, weights, for_worst_group=True)
        choice = consider("balanced classifier", features.logits(model))
    if settings.bias_mask and settings.fixed_lambda is not None:
        set_fixed_bias(model, head_scores(model, run), settings.fixed_lambda, settings.bias_threshold)

    shares = _shares_kept(run)
    sampler = Sampler(run.training, weights, settings.batch)
    # Full fine-tuning has the most to learn before any head goes, so it spends half of its steps there.
    first_rounds = max(1, len(shares)) if settings.tuned == "all" else 1
    steps = max(1, run.steps // (first_rounds + len(shares)))
    heads, channels = count_heads(model), sum(layout_of(model).mlp_widths)
    head_saliency, channel_saliency = _train_round(model, None, run, sampler, first_rounds * steps)
    choice = consider("learned gates")
    teacher = choice.model
    for number, share in enumerate(shares, 1):
        shrink_heads(model, head_saliency, round(share * heads), run)
        if settings.speedup:
            shrink_channels(model, channel_saliency, round(share * channels), run)
        head_saliency, channel_saliency = _train_round(model, teacher, run, sampler, steps)
        choice = consider(f"round {number}")
    return choice


def _shares_kept(run: Run) -> list[float]:
    settings = run.settings
    if settings.speedup:
        return list(np.geomspace(1, 1 / (settings.speedup * SPEEDUP_MARGIN), SPEEDUP_ROUNDS + 1)[1:])
    if settings.prune and settings.max_pruned:
        return list(np.linspace(1, 1 - settings.max_pruned, HEAD_ROUNDS + 1)[1:])
    return []


def _train_round(
    model: HeadFairViT, teacher: HeadFairViT | None, run: Run, sampler: Sampler, steps: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the saliency of each layer's heads and, for a speed-up, of its MLP channels."""
    settings = run.settings
    head_gates = [block.attn.norm.weight for block in model.blocks]

    def loss(batch: Batch, weights: Tensor) -> Tensor:
        logits = model(batch.images)
        total = weighted_loss(logits, batch.labels, weights)
        if settings.prune:
            total = total + SPARSITY * torch.cat(head_gates).abs().mean()
        if teacher is not None:
            with torch.no_grad():
                target = teacher(batch.images)
            total = total + DISTILLATION * _logit_distance(logits, target)
        return total

    narrowing = channel_gates(model) if settings.speedup else nullcontext([])
    with narrowing as mlp_gates, tuned_weights(model, run) as groups:
        groups.append({"params": head_gates + mlp_gates, "lr": GATE_RATE})
        if settings.bias_mask and settings.fixed_lambda is None:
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
    return saliency(head_gates, optimizer), saliency(mlp_gates, optimizer)


def _logit_distance(logits: Tensor, target: Tensor) -> Tensor:
    """Squared error between centred logits, relative to the target's size.

    Labels alone would let a pruned model relearn the shortcut, since nearly all rows agree with it. The unpruned
    fair model's exact logits say, on those same rows, how much of each answer is not the shortcut.
    """
    logits, target = (values.float() - values.float().mean(1, keepdim=True) for values in (logits, target))
    return F.mse_loss(logits, target) / target.square().mean().clamp_min(1e-6)
