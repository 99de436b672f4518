"""From a pipeline to a checked adapter."""

from ..settings import TrainingSettings
from .trainer import train

__all__ = ["TrainingSettings", "train"]
