"""Fairer, smaller Vision Transformers for timm. Importing this package registers its models."""

from .auditing.audit import audit
from .auditing.predictions import audit_predictions
from .auditing.report import Audit
from .data.examples import Examples
from .data.images import open_image
from .data.sources import from_dataset, read_data
from .exporting import export
from .fitting.groups.few_labels import rows_to_label
from .fitting.groups.words import label_groups
from .model.checkpoint import push, save
from .model.loading import load
from .model.pruning import mask_heads, prune_heads
from .model.vit import HeadFairViT, wrap
from .prediction import predict, transform_for
from .settings import Bounds, TrainSettings
from .training.outcome import Trained
from .training.trainer import train

__all__ = [
    "Audit",
    "Bounds",
    "Examples",
    "HeadFairViT",
    "TrainSettings",
    "Trained",
    "audit",
    "audit_predictions",
    "export",
    "from_dataset",
    "label_groups",
    "load",
    "mask_heads",
    "open_image",
    "predict",
    "prune_heads",
    "push",
    "read_data",
    "rows_to_label",
    "save",
    "train",
    "transform_for",
    "wrap",
]
