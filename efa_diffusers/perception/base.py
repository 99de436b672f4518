"""A judge and a segmenter together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from PIL import Image
from torch import Tensor

from .._shared.errors import UserError
from ..attributes import Axis
from .crops import person_crop, without
from .figures import figures_in, large_enough, subject_of

Judge = Callable[[Sequence[Image.Image]], dict[str, list[str]]]
Segmenter = Callable[[Sequence[Image.Image]], Tensor]


@dataclass(frozen=True)
class Sighting:
    """One person in an image."""

    mask: Tensor
    labels: dict[str, str]
    """Empty if the person is too small to judge."""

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
    """Whether the judge is shown the person's head and shoulders, in place of the whole image.

    In an image of several people it always is, with the others painted grey.
    """

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.judge_name, self.segmenter_name, self.identity, self.crop

    def people(self, images: Sequence[Image.Image]) -> list[list[Tensor]]:
        """For each image, a boolean mask of each person, from left to right."""
        sizes = dict.fromkeys(image.size for image in images)
        found: dict[int, Tensor] = {}
        for size in sizes:  # a segmenter answers with one tensor
            places = [place for place, image in enumerate(images) if image.size == size]
            found |= zip(places, self._segment([images[place] for place in places]), strict=True)
        return [figures_in(found[place]) for place in range(len(images))]

    def _segment(self, images: Sequence[Image.Image]) -> Tensor:
        found, shape = torch.as_tensor(self.segment(images)).cpu(), (len(images), images[0].height, images[0].width)
        if found.shape != shape or found.is_floating_point():
            raise UserError(
                f"The segmenter must give booleans or integers of shape {list(shape)}, "
                f"and gave {found.dtype} of shape {list(found.shape)}."
            )
        return found

    def main_people(self, images: Sequence[Image.Image]) -> Tensor:
        """Boolean masks of each image's subject, which are empty where there is nobody."""
        nobody = torch.zeros(images[0].height, images[0].width, dtype=torch.bool)
        return torch.stack([subject_of(masks) if masks else nobody for masks in self.people(images)])

    def labels(self, images: Sequence[Image.Image], masks: Tensor, axes: Sequence[Axis]) -> dict[str, list[str]]:
        """The judge's labels for the people in these masks. It must know `axes`, and may know more."""
        return self._ask(list(map(person_crop, images, masks, strict=True) if self.crop else images), axes)

    def _ask(self, images: Sequence[Image.Image], axes: Sequence[Axis]) -> dict[str, list[str]]:
        labels = self.judge(images)
        for axis in axes:
            if len(labels.get(axis.name, ())) != len(images):
                raise UserError(
                    f'The judge must give one label for each image under "{axis.name}". It gave {list(labels)}.'
                )
        return labels

    @torch.no_grad()
    def look(self, images: Sequence[Image.Image], axes: Sequence[Axis]) -> list[Sighting | None]:
        """Each image's subject, or None where the segmenter finds nobody. The judge is not asked about those."""
        found = self.people(images)
        subjects = [[subject_of(masks)] if masks else [] for masks in found]
        return [next(iter(seen), None) for seen in self._sight(images, found, subjects, axes)]

    @torch.no_grad()
    def look_at_people(self, images: Sequence[Image.Image], axes: Sequence[Axis]) -> list[list[Sighting]]:
        """Everybody in each image, from left to right. Those too small to judge are there too, with no labels."""
        found = self.people(images)
        seen = self._sight(images, found, list(map(large_enough, found)), axes)
        judged = {id(person.mask): person for people in seen for person in people}
        return [[judged.get(id(mask)) or Sighting(mask, {}) for mask in masks] for masks in found]

    def _sight(
        self, images: Sequence[Image.Image], found: list[list[Tensor]], chosen: list[list[Tensor]], axes: Sequence[Axis]
    ) -> list[list[Sighting]]:
        views = [
            self._view(image, mask, everybody)
            for image, everybody, masks in zip(images, found, chosen, strict=True)
            for mask in masks
        ]
        labels, places = self._ask(views, axes) if views else {}, count()

        def sighting(mask: Tensor, place: int) -> Sighting:
            return Sighting(mask, {name: column[place] for name, column in labels.items()})

        return [[sighting(mask, next(places)) for mask in masks] for masks in chosen]

    def _view(self, image: Image.Image, mask: Tensor, everybody: list[Tensor]) -> Image.Image:
        if others := [other for other in everybody if other is not mask]:
            return person_crop(without(image, torch.stack(others).any(0)), mask)
        return person_crop(image, mask) if self.crop else image
