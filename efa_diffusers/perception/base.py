"""A judge and a segmenter together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

Judge = Callable[[Sequence[Image.Image]], dict[str, list[str]]]
"""For each axis or other feature that it knows, one label per image."""
Segmenter = Callable[[Sequence[Image.Image]], Tensor]
"""Boolean masks [images, height, width], empty where nobody is found."""


@dataclass(frozen=True, kw_only=True)
class Perception:
    judge: Judge
    segment: Segmenter
    judge_name: str
    segmenter_name: str
    """The names go into reports, and into the keys of cached scores."""
    question: str = ""
    """What the judge is asked, where that can vary. It is part of those keys too."""
