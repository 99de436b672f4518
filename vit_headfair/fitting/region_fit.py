"""Trains the region predictor: on the data's regions, or on which patches give the group away."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.batches import Batch, Preprocessor
from ..data.examples import Examples
from ..model.regions import RegionPredictor
from ..model.vit import HeadFairViT
from ..tasks import MISSING
from .loop import Loop
from .sampling import Sampler, balanced_weights

MAX_STEPS = 300
_BATCH_SIZE = 16
_RATE = 1e-2


def reset_region_predictor(model: HeadFairViT, seed: int) -> None:
    """An untrained predictor holds whatever the global generator gave when the model was built."""
    torch.manual_seed(seed)
    model.region_predictor = RegionPredictor(model.in_chans, like=model.patch_embed.proj.weight)


def fit_region_predictor(model: HeadFairViT, examples: Examples, loop: Loop, steps: int = MAX_STEPS) -> None:
    predictor, annotated = model.region_predictor, examples.has_region.any()
    examples = examples.take(examples.has_region if annotated else examples.groups.codes != MISSING)
    loop.seed_next_stage()
    group_of_patch = nn.Conv2d(predictor.width, len(examples.groups.names), 1).to(predictor.logit.weight)

    def loss(batch: Batch, weights: Tensor) -> Tensor:
        grid = model.patch_embed.dynamic_feat_size(batch.images.shape[2:])
        features = predictor.describe(batch.images, grid)
        located = predictor.locate(features).float()
        if annotated:
            return F.binary_cross_entropy_with_logits(located, model.patch_region(batch.images, batch.regions).float())
        logits = group_of_patch(features).float()
        surprise = F.cross_entropy(logits, batch.groups[:, None, None].expand(-1, *grid), reduction="none").mean((1, 2))
        return (surprise * weights).mean() + F.binary_cross_entropy_with_logits(located, _telling_patches(logits))

    trained = nn.ModuleList([predictor, group_of_patch])
    loop.minimise(
        trained,
        [{"params": list(trained.parameters()), "lr": _RATE}],
        loss,
        preprocessor=Preprocessor(model),
        # Balanced, so that whatever shows the label says nothing about the group.
        sampler=Sampler(examples, balanced_weights(examples), _BATCH_SIZE),
        steps=min(steps, MAX_STEPS),
        description="regions",
    )


def _telling_patches(group_logits: Tensor) -> Tensor:
    """The patches whose guess at the group departs from the average guess at least half as far as any other's."""
    guesses = group_logits.detach().softmax(1)
    evidence = (guesses - guesses.mean((0, 2, 3), keepdim=True)).abs().sum(1)
    return (evidence > evidence.amax((1, 2), keepdim=True) / 2).float()
