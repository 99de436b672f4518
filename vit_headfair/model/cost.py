"""What a model costs to run."""

import time

import torch
from torch import Tensor, nn

from .blocks import HeadFairBlock
from .vit import HeadFairViT


def count_heads(model: HeadFairViT) -> int:
    return sum(len(block.head_ids) for block in model.blocks)


def _block_cost(block: HeadFairBlock, tokens: int) -> int:
    matrices = sum(parameter.numel() for parameter in block.parameters() if parameter.ndim == 2)
    return matrices + 2 * tokens * block.attn.attn_dim


def multiply_adds(model: HeadFairViT) -> int:
    """In the blocks, for each token."""
    return sum(_block_cost(block, model.patch_embed.num_patches + model.num_prefix_tokens) for block in model.blocks)


@torch.no_grad()
def measure_speedup(fast: nn.Module, slow: nn.Module, images: Tensor, repeats: int = 3) -> float:
    """The ratio of the two models' best times. They take turns, so that a busy machine slows both alike."""

    def seconds(model: nn.Module) -> float:
        began = time.perf_counter()
        model(images).cpu()  # waits for the device
        return time.perf_counter() - began

    fast_times, slow_times = zip(*[(seconds(fast), seconds(slow)) for _ in range(repeats + 1)], strict=True)
    return min(slow_times) / min(fast_times)
