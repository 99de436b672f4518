"""Who is who among the people that a segmenter found."""

import torch
from torch import Tensor

# Of a mask's area. The first is a share of the image's, the second of the largest person's.
_SMALLEST_IN_IMAGE, _SMALLEST_BESIDE_LARGEST = 0.005, 0.1
_EDGE_WEIGHT = 0.25


def figures_in(found: Tensor) -> list[Tensor]:
    """One boolean mask for each person of a segmenter's [height, width], from left to right."""
    masks = [found == number for number in found.long().unique().tolist() if number > 0]
    return sorted(masks, key=_middle)


def subject_of(masks: list[Tensor]) -> Tensor:
    """The largest person. One at the side counts for less, since a passer-by near the camera can be the larger."""
    return max(masks, key=lambda mask: int(mask.sum()) * (1 - (1 - _EDGE_WEIGHT) * abs(2 * _middle(mask) - 1)))


def large_enough(masks: list[Tensor]) -> list[Tensor]:
    """The people who can be judged: neither specks nor far behind the others."""
    areas = [float(mask.float().mean()) for mask in masks]
    least = max(_SMALLEST_IN_IMAGE, _SMALLEST_BESIDE_LARGEST * max(areas, default=0))
    return [mask for mask, area in zip(masks, areas, strict=True) if area >= least]


def _middle(mask: Tensor) -> float:
    """From 0 at the left edge to 1 at the right."""
    columns = mask.sum(0).double()
    return float(columns @ (torch.arange(len(columns)) + 0.5).double() / columns.sum() / len(columns))
