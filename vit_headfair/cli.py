"""The `headfair` command's arguments. Each command imports what it needs only when it runs, so `--help` is quick."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from tyro.conf import OmitArgPrefixes, Positional

from efa_diffusers._shared.launcher import PushArguments, launch

from .settings import IMAGE_TEXT_MODEL, MIN_CELL, Bounds, Form, Rows, TrainSettings


def _commands() -> ModuleType:
    from . import commands

    return commands


@dataclass(frozen=True, kw_only=True)
class ModelArguments:
    architecture: str | None = None
    """The timm name of the model in a checkpoint or state dict."""
    img_size: int | None = None
    """The side of the model's input in pixels, if not its own."""
    threshold: float | None = None
    """The score from which an answer is positive. Default: the model's own, or 0.5."""


@dataclass(frozen=True, kw_only=True)
class ColumnArguments(ModelArguments):
    label: tuple[str, ...]
    """The column to predict, or a yes-or-no column for each class of a multi-label task."""
    group: tuple[str, ...] = ()
    """The group column, or several for their intersections. age:30,50 cuts numbers into bands. A few rows will do."""
    person: str | None = None
    """The column that says whose image it is, or none. Default: one named for a patient, person or subject."""
    skip_bad_rows: bool = False
    """List unreadable images and unlabelled rows, and go on without them."""


@dataclass(frozen=True, kw_only=True)
class DataArguments(ColumnArguments):
    out: Path
    """The folder to write."""
    group_words: tuple[str, ...] = ()
    """A phrase for each group, in place of a column. With neither, the rows that the model fails on are sought."""
    group_model: str = IMAGE_TEXT_MODEL
    """The zero-shot image-text model that matches those phrases with the images."""
    save_groups: bool = False
    """Write model-labelled groups beside the files' names in scores.csv."""
    classes: tuple[str, ...] = ()
    """The data's name for each of the model's outputs, in order or as pairs such as 3=cat."""
    positive: str | None = None
    """Which of two classes is the positive one, where their names do not say."""
    show_images: bool = False
    """Put a few of the photographs in the report, with where a ViT's heads look."""
    overwrite: bool = False
    """Replace the files of the same names that are already in the folder."""


@dataclass(frozen=True, kw_only=True)
class Train(DataArguments):
    """Make a classifier fairer, and a ViT smaller too. Run the same command again to resume."""

    data: Path
    """A table with a file column, class folders, an image folder, or FairFace, UTKFace, CelebA, GeoDE or PPB."""
    model: str = "vit_b16_headfair"
    """Your classifier or a backbone: a timm or transformers folder, a Hub id, a timm name or a checkpoint."""
    new_classifier: bool = False
    """Use the model as a backbone, whatever classifier it has."""
    settings: OmitArgPrefixes[TrainSettings] = field(default_factory=TrainSettings)

    def run(self) -> None:
        _commands().run_train(self)


@dataclass(frozen=True, kw_only=True)
class Audit(DataArguments):
    """Measure whom a classifier fails. Writes results.json and report.html, and exits with 3 if a bound fails."""

    model: str | None = None
    """A timm or transformers folder, a Hub id, a timm name or a checkpoint."""
    data: Path | None = None
    """A table with a file column, class folders, an image folder, or FairFace, UTKFace, CelebA, GeoDE or PPB."""
    predictions: Path | None = None
    """A table of scores, to audit in place of a model and its images."""
    score: tuple[str, ...] = ()
    """That table's column for the positive class, or a column for each class."""
    prediction: str | None = None
    """That table's column of predicted classes."""
    before: str | None = None
    """An earlier model, to show side by side."""
    before_score: tuple[str, ...] = ()
    """An earlier model's columns in the table of scores."""
    bounds: OmitArgPrefixes[Bounds] = field(default_factory=Bounds)
    rows: Rows = "held-out"
    """Which rows to score."""
    min_cell: int = MIN_CELL
    """Smaller cells are shown but not ranked."""
    heads: bool = True
    """Map a ViT's attention heads."""
    seed: int = 0
    """For the intervals."""

    def run(self) -> None:
        _commands().run_audit(self)


@dataclass(frozen=True, kw_only=True)
class Pick(ColumnArguments):
    """List the rows whose groups are most worth labelling, as CSV."""

    data: Path
    """As for train."""
    model: str = "vit_b16_headfair"
    """The classifier or backbone that training will start from."""
    count: int = 100
    """How many rows."""
    seed: int = 0

    def run(self) -> None:
        _commands().run_pick(self)


@dataclass(frozen=True, kw_only=True)
class Predict(ModelArguments):
    """Classify images, and print CSV."""

    images: Positional[tuple[Path, ...]]
    """Image files, or folders of them."""
    model: str
    """A timm or transformers folder, a Hub id, a timm name or a checkpoint."""
    all_classes: bool = False
    """Give every class's probability."""
    skip_bad_rows: bool = False
    """List unreadable images, and go on without them."""

    def run(self) -> None:
        _commands().run_predict(self)


@dataclass(frozen=True, kw_only=True)
class Export:
    """Write a model that needs nothing from this package, after checking that it gives the same logits."""

    model: Positional[str]
    """A model folder or Hub id."""
    to: Form
    """A folder for stock timm or stock transformers, an ONNX file, or a torch.export file."""
    out: Path
    overwrite: bool = False
    """Replace an export that is already there."""

    def run(self) -> None:
        _commands().run_export(self)


@dataclass(frozen=True, kw_only=True)
class Push(PushArguments):
    """Upload a model's weights, config and card to the Hugging Face Hub."""

    overwrite: bool = False
    """Replace the repository's README even if somebody wrote or edited it."""

    def run(self) -> None:
        _commands().run_push(self)


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Train a small biased ViT on drawn scenes, fix it, and show both. Needs no download and no GPU."""

    out: Path = Path("headfair-demo")
    """The folder to write."""
    seed: int = 0
    overwrite: bool = False
    """Replace the files of the same names that are already in the folder."""

    def run(self) -> None:
        _commands().run_demo(self)


def main(arguments: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vit_headfair").setLevel(logging.INFO)
    commands = {"demo": Demo, "train": Train, "audit": Audit, "pick": Pick}
    commands |= {"predict": Predict, "export": Export, "push": Push}
    launch("headfair", "Audit, fix and ship image classifiers.", commands, arguments)
