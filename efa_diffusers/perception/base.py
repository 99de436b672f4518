"""A judge and a segmenter together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from .._shared.errors import UserError
from ..attributes import Axis
from .crops import person_crop

Judge = Callable[[Sequence[Image.Image]], dict[str, list[str]]]
Segmenter = Callable[[Sequence[Image.Image]], Tensor]


@dataclass(frozen=True)
class Sighting:
    """The main person of an image."""

    mask: Tensor
    labels: dict[str, str]

    @property
    def box(self) -> tuple[int, int, int, int]:
        rows, columns = self.mask.any(1).nonzero(), self.mask.any(0).nonzero()
        return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


@dataclass(frozen=True, kw_only=True)
class Perception:
    judge: Judge
    """For each axis or other feature that it knows, one label per image: a string, or a `Label` with a confidence."""
    segment: Segmenter
    """[images, height, width]: booleans, or integers where 0 is nobody and 1, 2, ... are people."""
    judge_name: str
    segmenter_name: str
    """The names go into reports, and into the keys of cached scores."""
    identity: str = ""
    """Whatever else the answers depend on, such as weights and wording. It is part of those keys too."""
    crop: bool = False
    """Whether the judge is shown the person's head and shoulders, in place of the whole image."""

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.judge_name, self.segmenter_name, self.identity, self.crop

    def main_people(self, images: Sequence[Image.Image]) -> Tensor:
        """Boolean masks of each image's largest person."""
        found, shape = torch.as_tensor(self.segment(images)).cpu(), (len(images), images[0].height, images[0].width)
        if found.shape != shape or found.is_floating_point():
            raise UserError(
                f"The segmenter must give booleans or integers of shape {list(shape)}, "
                f"and gave {found.dtype} of shape {list(found.shape)}."
            )
        if found.dtype == torch.bool:
            return found
        return torch.stack([one == one.flatten().bincount(minlength=2)[1:].argmax() + 1 for one in found])

    def labels(self, images: Sequence[Image.Image], masks: Tensor, axes: Sequence[Axis]) -> dict[str, list[str]]:
        """The judge's labels for the people in these masks. It must know `axes`, and may know more."""
        labels = self.judge(list(map(person_crop, images, masks, strict=True) if self.crop else images))
        for axis in axes:
            if len(labels.get(axis.name, ())) != len(images):
                raise UserError(
                    f'The judge must give one label for each image under "{axis.name}". It gave {list(labels)}.'
                )
        return labels

    @torch.no_grad()
    def look(self, images: Sequence[Image.Image], axes: Sequence[Axis]) -> list[Sighting | None]:
        """None where the segmenter finds nobody. The judge is not asked about those."""
        masks = self.main_people(images) if images else torch.zeros(0, 1, 1)
        peopled = [index for index, mask in enumerate(masks) if mask.any()]
        labels = self.labels([images[index] for index in peopled], masks[peopled], axes) if peopled else {}
        sightings: list[Sighting | None] = [None] * len(images)
        for place, index in enumerate(peopled):
            sightings[index] = Sighting(masks[index], {name: column[place] for name, column in labels.items()})
        return sightings
