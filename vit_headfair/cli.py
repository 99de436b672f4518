"""The `headfair` command's arguments. Each command imports what it needs only when it runs, so `--help` is quick."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from tyro.conf import OmitArgPrefixes, Positional

from efa_diffusers._shared.launcher import PushArguments, launch

from .settings import MIN_CELL, Rows, TrainSettings


def _commands() -> ModuleType:
    from . import commands

    return commands


@dataclass(frozen=True, kw_only=True)
class DataArguments:
    data: Path
    """A table with a file column, class folders, or a FairFace, UTKFace, CelebA, GeoDE or PPB folder."""
    label: str
    """The column to predict."""
    group: tuple[str, ...]
    """The group column, or several for their intersections."""
    out: Path
    """The folder to write."""
    img_size: int | None = None
    """The side of the model's input in pixels, if not its own."""
    skip_bad_rows: bool = False
    """List unreadable images and unlabelled rows, and go on without them."""


@dataclass(frozen=True, kw_only=True)
class Train(DataArguments):
    """Make a ViT classifier fairer and smaller. Run the same command again to resume."""

    model: str = "vit_b16_headfair"
    """A timm name, a model folder or hf-hub:owner/repo: a backbone, or your own classifier."""
    overwrite: bool = False
    """Replace a model that is already in the folder."""
    settings: OmitArgPrefixes[TrainSettings] = field(default_factory=TrainSettings)

    def run(self) -> None:
        _commands().run_train(self)


@dataclass(frozen=True, kw_only=True)
class Audit(DataArguments):
    """Measure whom a timm classifier fails. Writes results.json and report.html."""

    model: str
    """A timm name, a model folder or hf-hub:owner/repo."""
    before: str | None = None
    """An earlier model, to show side by side."""
    rows: Rows = "held-out"
    """Which rows to score."""
    classes: tuple[str, ...] = ()
    """The data's name for each of the model's outputs, in order."""
    min_cell: int = MIN_CELL
    """Smaller cells are shown but not ranked."""
    heads: bool = True
    """Map a ViT's attention heads."""
    seed: int = 0
    """For the intervals."""

    def run(self) -> None:
        _commands().run_audit(self)


@dataclass(frozen=True, kw_only=True)
class Predict:
    """Classify images, and print CSV."""

    images: Positional[tuple[Path, ...]]
    """Image files, or folders of them."""
    model: str
    """A model folder or hf-hub:owner/repo."""
    skip_bad_rows: bool = False
    """List unreadable images, and go on without them."""

    def run(self) -> None:
        _commands().run_predict(self)


@dataclass(frozen=True, kw_only=True)
class Push(PushArguments):
    """Upload a model's weights, config and card to the Hugging Face Hub."""

    def run(self) -> None:
        _commands().run_push(self)


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Train a small biased ViT on drawn scenes, fix it, and show both. Needs no download and no GPU."""

    out: Path = Path("headfair-demo")
    """The folder to write."""
    seed: int = 0

    def run(self) -> None:
        _commands().run_demo(self)


def main(arguments: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vit_headfair").setLevel(logging.INFO)
    commands = {"demo": Demo, "train": Train, "audit": Audit, "predict": Predict, "push": Push}
    launch("headfair", "Audit, fix and ship Vision Transformer classifiers.", commands, arguments)
