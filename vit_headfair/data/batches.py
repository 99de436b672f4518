"""Turns rows into the tensors that a model reads. A region goes through the same geometry as its image."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform, resolve_input_data_config
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError

from .examples import Examples, Picture
from .workers import in_order, worker_count

_CROP_AREA, _CROP_STRETCH = (0.7, 1.0), (0.9, 1.1)


class Batch(NamedTuple):
    images: Tensor
    regions: Tensor
    """`[B, H, W]`, empty where `has_region` is false."""
    has_region: Tensor
    labels: Tensor
    """`[B]`, or multi-label data's `[B, classes]`."""
    groups: Tensor
    rows: np.ndarray


Plan = tuple[np.ndarray, np.random.Generator | None]
"""A batch's rows, and the generator for their random crops if they get any."""


class Preprocessor:
    """A model's own evaluation transform, or a mild random crop and flip for training."""

    def __init__(self, model: nn.Module) -> None:
        config = resolve_input_data_config(model)
        channels, *self.size = config["input_size"]
        if channels not in (1, 3):
            raise UserError(f"The model takes {channels} channels. Only RGB and greyscale models are supported.")
        weight = next(model.parameters())
        self.device, self.dtype = weight.device, weight.dtype
        self.mode, self.squashes = "RGB" if channels == 3 else "L", config["crop_mode"] == "squash"
        self.mean, self.std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
        self.centre = create_transform(**config, normalize=False)
        # A transformers model brings its own, which holds only at the size that it was made for.
        processor: Any = getattr(model, "image_processor", None)
        if processor and list(processor.size) == self.size:
            self.centre = lambda image: 255 * (processor(image) * self.std + self.mean)

    def pixels(self, picture: Picture, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """The image and, if there is one, its region, as `[C, H, W]` from 0 to 255."""
        layers = [each if each.mode == self.mode else each.convert(self.mode) for each in picture if each is not None]
        if rng is None:
            return [self.centre(layer).numpy() for layer in layers]
        box, flip = self._random_box(picture.image, rng), rng.random() < 0.5
        crops = [layer.resize((self.size[1], self.size[0]), Image.Resampling.BICUBIC, box) for layer in layers]
        return [np.atleast_3d(np.asarray(crop))[:, :: -1 if flip else 1].transpose(2, 0, 1) for crop in crops]

    def _random_box(self, image: Image.Image, rng: np.random.Generator) -> tuple[float, float, float, float]:
        ratio = image.width / image.height if self.squashes else self.size[1] / self.size[0]
        height = min(image.height, image.width / ratio) * math.sqrt(rng.uniform(*_CROP_AREA))
        stretch = math.sqrt(rng.uniform(*_CROP_STRETCH))
        width, height = min(image.width, height * ratio * stretch), min(image.height, height / stretch)
        left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
        return left, top, min(left + width, image.width), min(top + height, image.height)

    def normalise(self, pixels: Sequence[np.ndarray] | np.ndarray) -> Tensor:
        images = torch.from_numpy(np.ascontiguousarray(pixels)).to(self.device) / 255
        return ((images - self.mean.to(self.device)) / self.std.to(self.device)).to(self.dtype)

    @property
    def workers(self) -> int:
        return worker_count(beside_cpu_model=self.device.type == "cpu")

    def batches[Job](self, examples: Examples, jobs: Sequence[Job], plan: Callable[[Job], Plan]) -> Iterator[Batch]:
        """One batch for each job. Workers make them, so `plan` must depend on nothing but its job."""

        def read(job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows, rng = plan(job)
            pairs = [self.pixels(picture, rng) for picture in examples.read(rows)]
            regions = [pair[1][0] > 127 if pair[1:] else np.zeros(self.size, bool) for pair in pairs]
            return rows, np.stack([pair[0] for pair in pairs]), np.stack(regions)

        columns = (
            examples.has_region,
            examples.labels if examples.tags is None else examples.answers,
            examples.groups.codes,
        )
        for rows, images, regions in in_order(read, jobs, examples.in_workers and self.workers):
            has_region, labels, groups = (torch.as_tensor(column[rows], device=self.device) for column in columns)
            yield Batch(
                self.normalise(images), torch.from_numpy(regions).to(self.device), has_region, labels, groups, rows
            )

    def in_turn(self, examples: Examples, size: int) -> Iterator[Batch]:
        """All rows, in their order."""
        chunks = np.split(np.arange(len(examples)), range(size, len(examples), size))
        return self.batches(examples, chunks, lambda rows: (rows, None))

    def batch(self, examples: Examples, rows: np.ndarray, augment: bool = False) -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**31, ()))) if augment else None
        return next(self.batches(examples, [rows], lambda rows: (rows, rng)))
