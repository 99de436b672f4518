"""Fairer, smaller Vision Transformers for timm. Importing this package registers its models."""

from .auditing.audit import Audit, audit
from .data.examples import Examples
from .data.sources import from_dataset, read_data
from .model.checkpoint import load, push, save
from .model.pruning import mask_heads, prune_heads
from .model.vit import HeadFairViT, wrap
from .prediction import predict
from .settings import TrainSettings
from .training.outcome import Trained
from .training.trainer import train

__all__ = [
    "Audit",
    "Examples",
    "HeadFairViT",
    "TrainSettings",
    "Trained",
    "audit",
    "from_dataset",
    "load",
    "mask_heads",
    "predict",
    "prune_heads",
    "push",
    "read_data",
    "save",
    "train",
    "wrap",
]
