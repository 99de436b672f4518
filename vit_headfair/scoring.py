"""The paper's head scores (Li and Ke, "Mitigating Demographic Bias in Vision Transformers"), on tensors.

`attention` is `[B, heads, N, N]` and `region` is `[B, N]`. A score is `[B, heads]`, averaged over the queries.
"""

import torch
from torch import Tensor

from .data.batches import Batch
from .model.vit import HeadFairViT

KL_SMOOTHING = 0.01


def mass_score(attention: Tensor, region: Tensor) -> Tensor:
    """Eq. 1: the attention inside the region minus the attention outside it."""
    return (attention.mean(2) * (2 * region[:, None] - 1)).sum(2)


def kl_score(attention: Tensor, region: Tensor) -> Tensor:
    """Eq. 4: the divergence from uniform attention outside the region. Unsmoothed, it is infinite for every head."""
    reference = 1 - region + KL_SMOOTHING
    reference = (reference / reference.sum(1, keepdim=True))[:, None, None]
    return (attention * (attention.clamp_min(1e-12).log() - reference.log())).sum(3).mean(2)


SCORES = {"mass": mass_score, "kl": kl_score}


@torch.no_grad()
def scored_region(model: HeadFairViT, batch: Batch) -> Tensor:
    """The annotated region where there is one, and the predicted one elsewhere."""
    annotated, predicted = model.token_region(batch.images, batch.regions), model.token_region(batch.images)
    return torch.where(batch.has_region[:, None], annotated, predicted).float()
