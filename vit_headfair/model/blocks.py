"""timm's transformer block with two numbers for each head: a gate on its output and a logit bias on the region."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from timm.models import checkpoint
from timm.models.vision_transformer import Block
from torch import Tensor, nn


class Gate(nn.Module):
    """Scales each run of `span` features: one head's output, or one MLP channel. 1 is neutral and 0 masks it."""

    def __init__(self, count: int, span: int, like: Tensor) -> None:
        super().__init__()
        self.span = span
        self.weight = nn.Parameter(like.new_ones(count))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.weight[:, None].expand(-1, self.span).flatten().to(features.dtype)


class RegionBias(nn.Module):
    """λM of the paper's Eq. 2 and 3: turns a `[B, 1, 1, N]` region into each head's additive attention mask."""

    def __init__(self, heads: int, like: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(like.new_zeros(heads))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def forward(self, region: Tensor) -> Tensor:
        mask = region * self.weight[:, None, None]
        # A mask that needs a gradient is traced through one attention kernel and lowered through another, which fails.
        return mask.detach() if torch.compiler.is_exporting() and not self.training else mask


class HeadFairBlock(Block):
    """The attention stays timm's own, fused path included. The gate sits in its empty slot before the projection."""

    @classmethod
    def convert(cls, block: Block) -> None:
        heads, like = block.attn.num_heads, block.attn.proj.weight
        block.__class__ = cls
        block.attn.norm = Gate(heads, block.attn.head_dim, like)
        block.region_bias = RegionBias(heads, like)
        block.head_ids = list(range(heads))  # heads keep their first numbers through pruning
        block.unpruned_heads = heads
        block.grad_checkpointing = False

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        """The region arrives as `attn_mask`, the one argument that timm hands to every block."""
        bias = None if attn_mask is None else self.region_bias(attn_mask)
        x = x + self.drop_path1(self.ls1(self.attn(self.norm1(x), attn_mask=bias, is_causal=is_causal)))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        # timm's own loops skip checkpointing whenever they pass a mask.
        if self.grad_checkpointing and torch.is_grad_enabled():
            return checkpoint(super().__call__, *args, use_reentrant=False, **kwargs)
        return super().__call__(*args, **kwargs)


@contextmanager
def watch_attention(blocks: Sequence[HeadFairBlock], summarise: Callable[[Tensor], Tensor]) -> Iterator[list[Tensor]]:
    """Yield a list that gets `summarise(attention)` for each block that runs; attention is `[B, heads, N, N]`."""
    seen: list[Tensor] = []
    fused = [block.attn.fused_attn for block in blocks]
    hooks = [
        block.attn.attn_drop.register_forward_pre_hook(lambda _, inputs: seen.append(summarise(inputs[0].float())))
        for block in blocks
    ]
    try:
        for block in blocks:
            block.attn.fused_attn = False
        yield seen
    finally:
        for block, was_fused, hook in zip(blocks, fused, hooks, strict=True):
            block.attn.fused_attn = was_fused
            hook.remove()
