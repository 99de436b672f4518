"""The demographic region, the paper's S_d: for each patch, the share of it that shows the person."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function
from torch import Tensor, nn


class RegionPredictor(nn.Module):
    """Gives each patch a logit. It reads pixels, so it trains without the backbone and does not drift with it."""

    def __init__(self, channels: int, like: Tensor, width: int = 32) -> None:
        super().__init__()
        place: dict[str, Any] = {"device": like.device, "dtype": like.dtype}
        self.width = width
        self.patch = nn.Sequential(
            nn.Conv2d(channels, width, 4, stride=4, **place), nn.GELU(), nn.Conv2d(width, width, 1, **place), nn.GELU()
        )
        self.context = nn.Sequential(nn.Conv2d(width + 2, width, 3, padding=1, **place), nn.GELU())
        self.logit = nn.Conv2d(width, 1, 1, **place)
        nn.init.zeros_(self.logit.weight)

    def is_trained(self) -> bool:
        return bool(self.logit.weight.any())

    def describe(self, images: Tensor, grid: tuple[int, int]) -> Tensor:
        """`[B, width, rows, columns]` features, each of which has seen its own patch only."""
        return self.patch(F.interpolate(images, size=(4 * grid[0], 4 * grid[1]), mode="bilinear"))

    def locate(self, features: Tensor) -> Tensor:
        ones = torch.ones_like(features[:, :1])
        y, x = ones.cumsum(2), ones.cumsum(3)
        position = [4 * (y / y[:, :, -1:] - 0.5), 4 * (x / x[:, :, :, -1:] - 0.5)]
        return self.logit(self.context(torch.cat([features, position[0], position[1]], 1)))[:, 0]

    def forward(self, images: Tensor, grid: tuple[int, int]) -> Tensor:
        return self.locate(self.describe(images, grid))


@torch.fx.wrap
@register_notrace_function
def given_or_predicted(given: Tensor | None, predicted: Tensor, images: Tensor, patch: list[int], pad: bool) -> Tensor:
    """`[B, rows, columns]` shares: the pixel mask pooled over the patches if there is one, or else the prediction."""
    if given is None:
        return predicted
    expected = [images.shape[0], images.shape[2], images.shape[3]]
    if list(given.shape) != expected:
        raise ValueError(f"region must be a [B, H, W] mask in pixels, here {expected}, but is {list(given.shape)}")
    return F.avg_pool2d(given[:, None].to(predicted.device).float(), patch, ceil_mode=pad)[:, 0].to(predicted.dtype)
