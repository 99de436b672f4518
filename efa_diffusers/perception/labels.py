"""What a judge says of one image."""

from typing import Self

SURE = 0.8
"""From this confidence on, a label is taken at its word."""


class Label(str):
    """A value's name, with the judge's probability that it is right. A plain string counts as certain."""

    confidence: float

    def __new__(cls, value: str, confidence: float = 1.0) -> Self:
        label = super().__new__(cls, value)
        label.confidence = confidence
        return label


def is_sure(label: str) -> bool:
    return getattr(label, "confidence", 1.0) >= SURE
