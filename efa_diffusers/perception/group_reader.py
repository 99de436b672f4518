"""A model's own judge and segmenter for pictures of several people, side by side."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from .crops import person_crop, whole_picture
from .scene_reader import CONFIG_FILE, SceneReader

_SMALLEST_FACE, _SMALLEST_PERSON = 20, 200  # in pixels of the canvas


class GroupReader(SceneReader):
    """Beside the people's mask it marks the middle of each face. A pixel belongs to the face that is nearest sideways.

    Args:
        labels: The values of everything that it judges.
        width: Of its first layers.
        canvas: The width and height at which it sees whole pictures.
        of_scene: The labels that are read from the whole picture. The others are read from a person's crop.
    """

    maps = 2

    def __init__(
        self, labels: Mapping[str, Sequence[str]], width: int, canvas: Sequence[int], of_scene: Sequence[str]
    ) -> None:
        super().__init__(labels, width)
        self.canvas, self.of_scene = (canvas[0], canvas[1]), list(of_scene)

    @property
    def config(self) -> dict[str, Any]:
        return super().config | {"canvas": self.canvas, "of_scene": self.of_scene}

    def judge(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        """Of each `person_crop`. Of a whole picture, it judges the person on the left."""
        crops = [
            person_crop(image, self.segment([image])[0] == 1) if whole_picture(image) is image else image
            for image in images
        ]
        of_scene = self._labels(self._read(list(map(whole_picture, crops)), self.canvas)[0])
        return super().judge(crops) | {name: of_scene[name] for name in self.of_scene}

    def segment(self, images: Sequence[Image.Image]) -> Tensor:
        """Integers [images, height, width]: 0 is nobody, and 1, 2, ... are the people from the left."""
        return torch.stack([self._number(*maps) for maps in self._maps(images, self.canvas)])

    def _number(self, people: Tensor, faces: Tensor) -> Tensor:
        pixel = people.numel() / (self.canvas[0] * self.canvas[1])
        spots, count = ndimage.label((faces & people).numpy())
        columns = [(spots == spot).nonzero()[1] for spot in range(1, count + 1)]
        middles = sorted(float(each.mean()) for each in columns if len(each) >= _SMALLEST_FACE * pixel)
        if not middles:
            return torch.zeros_like(people, dtype=torch.long)
        # Specks of sky or tree that were taken for a person would stretch somebody's box.
        parts = torch.from_numpy(ndimage.label(people.numpy())[0]).long()
        people = people & (parts.flatten().bincount()[parts] >= _SMALLEST_PERSON * pixel)
        nearest = (torch.arange(people.shape[1])[:, None] - torch.tensor(middles)).abs().argmin(1)
        return people * (nearest + 1)


def load_reader(folder: Path) -> SceneReader:
    """Whichever kind the folder holds."""
    return (GroupReader if "canvas" in json.loads((folder / CONFIG_FILE).read_bytes()) else SceneReader).load(folder)
