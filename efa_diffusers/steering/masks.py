"""From the segmenter's masks to the latent cells that repainting may change."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d

_REACH = 1 / 16
"""How far a mask reaches beyond the person, as a share of the image's shorter side. Hair and shoulders grow."""
_LEAST_OVERLAP = 0.3


def _window(grid: tuple[int, int]) -> tuple[int, int, int]:
    cells = max(1, round(_REACH * min(grid)))
    return 2 * cells + 1, 1, cells


def latent_mask(masks: Tensor, grid: tuple[int, int]) -> Tensor:
    """Pixel masks [images, height, width] on the latent grid, widened by at least one cell."""
    return max_pool2d(adaptive_max_pool2d(masks[:, None].float(), grid), *_window(grid))[:, 0].bool()


def territories(masks: Tensor, grid: tuple[int, int]) -> Tensor:
    """`latent_mask` for one image's people. A cell goes to whoever covers most of it, or else most around it."""
    covered = adaptive_avg_pool2d(masks.float(), grid)
    owner = (1000 * covered + avg_pool2d(covered, *_window(grid))).argmax(0)
    return latent_mask(masks, grid) & (owner == torch.arange(len(masks)).view(-1, 1, 1))


def match_masks(before: Sequence[Tensor], after: Sequence[Tensor]) -> list[int | None]:
    """For each person, their place among those of a changed image, by intersection over union."""
    overlaps = [
        (float((old & new).sum() / (old | new).sum().clamp(min=1)), i, j)
        for i, old in enumerate(before)
        for j, new in enumerate(after)
    ]
    places: list[int | None] = [None] * len(before)
    for overlap, i, j in sorted(overlaps, reverse=True):
        if overlap >= _LEAST_OVERLAP and places[i] is None and j not in places:
            places[i] = j
    return places
