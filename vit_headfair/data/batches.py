"""Turns rows into the tensors that a model reads. A region goes through the same geometry as its image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from timm.data import create_transform, resolve_input_data_config
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode, v2

from efa_diffusers._shared.errors import UserError

from .examples import Examples, Picture


class Batch(NamedTuple):
    images: Tensor
    regions: Tensor
    """`[B, H, W]`, empty where `has_region` is false."""
    has_region: Tensor
    labels: Tensor
    groups: Tensor


class Preprocessor:
    """timm's evaluation transform for a model, or a mild random crop and flip for training."""

    def __init__(self, model: nn.Module) -> None:
        config = resolve_input_data_config(model)
        channels, *self.size = config["input_size"]
        if channels not in (1, 3):
            raise UserError(f"The model takes {channels} channels. Only RGB and greyscale models are supported.")
        weight = next(model.parameters())
        self.device, self.dtype = weight.device, weight.dtype
        self.mode = "RGB" if channels == 3 else "L"
        self.mean, self.std = (torch.tensor(config[key], device=self.device)[:, None, None] for key in ("mean", "std"))
        self.centre = create_transform(**config, normalize=False)

    def pixels(self, picture: Picture, augment: bool = False) -> list[Tensor]:
        """The image and, if there is one, its region, as `[C, H, W]` bytes."""
        layers = [layer.convert(self.mode) for layer in picture if layer is not None]
        if not augment:
            return [self.centre(layer) for layer in layers]
        ratio = self.size[1] / self.size[0]
        crop = v2.RandomResizedCrop(self.size, (0.7, 1.0), (0.9 * ratio, 1.1 * ratio), InterpolationMode.BICUBIC)
        return v2.Compose([crop, v2.RandomHorizontalFlip(), v2.PILToTensor()])(layers)

    def normalise(self, pixels: Sequence[Tensor]) -> Tensor:
        return ((torch.stack(list(pixels)).to(self.device) / 255 - self.mean) / self.std).to(self.dtype)

    def batch(self, examples: Examples, rows: np.ndarray, augment: bool = False) -> Batch:
        pairs = [self.pixels(picture, augment) for picture in examples.read(rows)]
        regions = [pair[1][0] > 127 if pair[1:] else torch.zeros(self.size, dtype=torch.bool) for pair in pairs]
        columns = (examples.has_region, examples.labels, examples.groups.codes)
        return Batch(
            self.normalise([pair[0] for pair in pairs]),
            torch.stack(regions).to(self.device),
            *(torch.as_tensor(column[rows], device=self.device) for column in columns),
        )
