"""Decides which heads and MLP channels go, from their learned gates."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import getitem
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..model.blocks import Gate
from ..model.pruning import keep_channels, keep_heads
from ..model.vit import HeadFairViT
from .compensation import compensate
from .run import Run


class Saliency(NamedTuple):
    """One tensor for each layer. `channels` is empty unless the MLPs are to be narrowed."""

    heads: list[Tensor]
    channels: list[Tensor]


def saliency_of(gates: list[Tensor], optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """|gate| × the typical size of its gradient: to first order, how far the loss moves if the unit is removed."""
    return [(gate.detach().abs() * optimizer.state[gate]["exp_avg_sq"].sqrt()).cpu() for gate in gates]


@contextmanager
def channel_gates(model: HeadFairViT) -> Iterator[list[Tensor]]:
    """Gate every MLP channel for a while. The gates end up in the weights, so a checkpoint never holds them."""
    for block in model.blocks:
        block.mlp.norm = Gate(block.mlp.fc2.in_features, 1, block.mlp.fc2.weight)
    yield [block.mlp.norm.weight for block in model.blocks]
    for block in model.blocks:
        block.mlp.fc2.weight.data *= block.mlp.norm.weight.data
        block.mlp.norm = nn.Identity()


def strongest(saliencies: list[Tensor], count: int, step: int = 1) -> list[Tensor]:
    """For each layer, the sorted positions of its part of the `count` most salient units.

    Units go `step` at a time, and every layer keeps at least one step.
    """
    ranked = [layer.sort(descending=True, stable=True) for layer in saliencies]
    bundles = [
        (-float(bundle.mean()), layer) for layer, (values, _) in enumerate(ranked) for bundle in values.split(step)[1:]
    ]
    kept = [1] * len(ranked)
    for _, layer in sorted(bundles)[: max(0, count // step - len(ranked))]:
        kept[layer] += 1
    return [order[: steps * step].sort().values for (_, order), steps in zip(ranked, kept, strict=True)]


def shrink(model: HeadFairViT, saliency: Saliency, heads: int, channels: int, run: Run) -> Saliency:
    """Keep that many heads and, if they have a saliency, MLP channels. Returns the saliency of what is left."""
    kept_heads = strongest(saliency.heads, heads)
    # Matrix kernels work in tiles, so a width between two multiples costs as much as the larger.
    kept_channels = strongest(saliency.channels, channels, step=64 if model.embed_dim >= 256 else 8)
    blocks = list(zip(model.blocks, kept_heads, strict=True))
    inputs = {
        block.attn.proj: torch.arange(block.attn.attn_dim).view(block.attn.num_heads, -1)[kept].flatten()
        for block, kept in blocks
    }
    inputs |= {block.mlp.fc2: kept for block, kept in zip(model.blocks, kept_channels, strict=False)}
    compensate(model, inputs, run)
    keep_heads(model, [[block.head_ids[position] for position in kept] for block, kept in blocks])
    if kept_channels:
        keep_channels(model, kept_channels)
    return Saliency(
        list(map(getitem, saliency.heads, kept_heads, strict=True)),
        list(map(getitem, saliency.channels, kept_channels, strict=False)),
    )
