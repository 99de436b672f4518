"""The settings of an audit. They are also the command's flags, so nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..._shared.settings import Count
from ...perception.settings import PerceptionSettings


@dataclass(frozen=True, kw_only=True)
class AuditSettings(PerceptionSettings):
    model: str | None = None
    """A model's folder that brings its own judge, or "demo". By default, pretrained ones judge."""
    by: Literal["auto", "prompt", "folder"] = "auto"
    """What to list the shares for. auto is an image's prompt if it has one, and else its subfolder."""
    before: Path | None = None
    """Another folder to show beside it, such as the stock model's images of the same prompts."""
    labelled: Path | None = None
    """A table of labelled portraits (file, and a column for each axis), to correct for the judge's errors."""
    per_image: bool = False
    """Also write audit-people.csv, which has each file's labels, and show labelled samples of any images."""
    batch_size: Count = 8
