"""From a pipeline to a checked adapter."""

from .trainer import train

__all__ = ["train"]
