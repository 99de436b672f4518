"""Judges, which label the person in an image, and segmenters, which find them."""

from typing import TYPE_CHECKING

from .._shared.lazy import lazy_names

if TYPE_CHECKING:
    from .base import Perception as Perception
    from .choosing import load_perception as load_perception
    from .labels import Label as Label
    from .settings import PerceptionSettings as PerceptionSettings

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "Label": ".labels",
        "Perception": ".base",
        "PerceptionSettings": ".settings",
        "load_perception": ".choosing",
    },
)
