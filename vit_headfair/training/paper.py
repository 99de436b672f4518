"""The paper's method: Algorithm 1, then fine-tuning on Eq. 5."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..data.batches import Batch, Preprocessor
from ..fitting.sampling import Sampler
from ..model.blocks import watch_attention
from ..model.pruning import keep_heads
from ..model.vit import HeadFairViT
from ..scoring import SCORES, scored_region
from .run import Run
from .tuning import tuned_weights

PAPER_LAMBDA = 0.7
MAX_SCORED_ROWS = 1024


def logits_and_scores(model: HeadFairViT, batch: Batch, score: str) -> tuple[Tensor, Tensor]:
    """The scores are `[B, heads]`, over all layers in order."""
    with watch_attention(model.blocks, partial(SCORES[score], region=scored_region(model, batch))) as scores:
        return model(batch.images), torch.cat(scores, 1)


def head_scores(model: HeadFairViT, run: Run) -> list[Tensor]:
    """B for each layer's heads, over a uniform sample of the training rows."""
    rows = np.random.default_rng(run.settings.seed).permutation(len(run.training))[:MAX_SCORED_ROWS]
    scores = run.over_rows(
        model, run.training.take(rows), lambda batch: logits_and_scores(model, batch, run.settings.score)[1], "scoring"
    )
    return list(scores.mean(0).split([len(block.head_ids) for block in model.blocks]))


def set_fixed_bias(model: HeadFairViT, scores: list[Tensor], strength: float, threshold: float) -> None:
    """Eq. 2 and 3, on the heads whose score is above τ."""
    model.set_bias_mask(True)
    for block, score in zip(model.blocks, scores, strict=True):
        block.region_bias.load_state_dict({"weight": torch.where(score > threshold, -strength * score, 0)})


def train_paper(model: HeadFairViT, run: Run) -> None:
    settings, scores = run.settings, head_scores(model, run)
    if settings.bias_mask:
        strength = PAPER_LAMBDA if settings.fixed_lambda is None else settings.fixed_lambda
        set_fixed_bias(model, scores, strength, settings.bias_threshold)
    if settings.prune:
        kept = []
        for block, score in zip(model.blocks, scores, strict=True):
            mild = [
                head for head, value in zip(block.head_ids, score, strict=True) if value <= settings.prune_threshold
            ]
            kept.append(mild or [block.head_ids[int(score.argmin())]])
        keep_heads(model, kept)
    run.validate("Algorithm 1", model)

    def loss(batch: Batch, weights: Tensor) -> Tensor:
        logits, batch_scores = logits_and_scores(model, batch, settings.score)
        return (
            run.training.task.loss(logits, batch.labels, weights)
            + settings.fairness_weight * batch_scores.mean(0).sum()
        )

    with tuned_weights(model, run) as groups:
        run.loop.minimise(
            model,
            groups,
            loss,
            preprocessor=Preprocessor(model),
            sampler=Sampler(run.training, np.ones(run.training.answers.shape), settings.batch),
            steps=run.steps,
            description="Eq. 5",
        )
    run.validate("Eq. 5", model)
