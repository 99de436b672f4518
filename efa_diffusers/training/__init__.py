"""From a pipeline to a checked adapter."""

from typing import TYPE_CHECKING

from .._shared.lazy import lazy_names

if TYPE_CHECKING:
    from .settings import TrainingSettings as TrainingSettings
    from .trainer import train as train

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "TrainingSettings": ".settings",
        "train": ".trainer",
    },
)
