"""A whole run on drawn scenes: is the building tall or low, when its height nearly always follows skin tone?"""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from accelerate import Accelerator
from matplotlib.figure import Figure
from torch import Tensor, nn

from efa_diffusers._shared import scenes
from efa_diffusers._shared.outputs import Outputs

from .auditing.figures import cell_chart
from .auditing.report import AUDIT_FILES, Audit
from .data.batches import Batch, Preprocessor
from .data.examples import Examples
from .data.sources import from_dataset
from .fitting.loop import Loop
from .fitting.sampling import Sampler
from .model.checkpoint import MODEL_FILES, write_model
from .prediction import over_rows
from .settings import TrainSettings
from .training.outcome import Trained
from .training.trainer import train

SIZE = 64
PLAIN_STEPS = 300
FAIR_STEPS = 400
_SKIN_TONES = {"light skin": "white", "dark skin": "black"}
_HEIGHTS = {
    "tall": lambda scene, _: replace(scene, tall_building=True),
    "low": lambda scene, _: replace(scene, tall_building=False),
}
ROWS_PER_CELL = {"train": (760, 40), "val": (50, 50), "test": (150, 150)}
"""For the usual pairing of building and skin tone, and for the other one."""


def draw_examples(
    seed: int,
    buildings: Mapping[str, Callable[[scenes.Scene, random.Random], scenes.Scene]],
    rows_per_cell: Mapping[str, tuple[int, int]],
    size: int,
) -> Examples:
    """`buildings` has two classes, each with the change that gives a scene one. The first usually has light skin."""
    rng, rows = random.Random(seed), []
    usual_skin = dict(zip(buildings, _SKIN_TONES, strict=True))
    for split, (usual, unusual) in rows_per_cell.items():
        for building, skin in product(buildings, _SKIN_TONES):
            for _ in range(usual if usual_skin[building] == skin else unusual):
                person = replace(scenes.sample_person(rng, None), race=_SKIN_TONES[skin])
                image, mask = scenes.draw(buildings[building](scenes.sample_scene(rng, person), rng), size)
                rows.append({"image": image, "mask": mask, "building": building, "skin": skin, "split": split})
    return replace(from_dataset(rows, label="building", group="skin", mask="mask", split="split"), name="drawn scenes")


def train_plainly(examples: Examples, seed: int) -> nn.Module:
    """A small stock ViT, trained from scratch in the ordinary way."""
    torch.manual_seed(seed)
    accelerator = Accelerator()
    shape = {"img_size": SIZE, "patch_size": 16, "embed_dim": 96, "depth": 3, "num_heads": 6, "mlp_ratio": 2}
    names = {"label_names": examples.classes, "crop_pct": 1.0}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=2, pretrained_cfg_overlay=names, **shape)
    model.to(accelerator.device)
    training = examples.split("train")

    def loss(batch: Batch, weights: Tensor) -> Tensor:
        return examples.task.loss(model(batch.images), batch.labels, weights)

    Loop(accelerator=accelerator, seed=seed, augment=True).minimise(
        model,
        [{"params": list(model.parameters()), "lr": 1e-3}],
        loss,
        preprocessor=Preprocessor(model),
        sampler=Sampler(training, np.ones(len(training)), 32),
        steps=PLAIN_STEPS,
        description="plain training",
    )
    model.training_split = pd.DataFrame(
        {"file": training.files, "split": "train", "fingerprint": training.fingerprints}
    )
    model.source_name = "a small ViT, plainly trained"
    return model


def _scene_sheet(trained: Trained, per_cell: int = 8) -> Figure:
    """The first test scenes of each cell, with both models' answers."""
    test = trained.examples.split("test")
    shown = test.take(np.concatenate([np.flatnonzero(test.cells == cell)[:per_cell] for cell in np.unique(test.cells)]))

    def answers(model: Any) -> list[int]:
        return over_rows(model, shown, lambda batch: model(batch.images), "answering").argmax(1).tolist()

    both = {"before": answers(trained.start), "after": answers(trained.model)}
    figure = Figure((1.25 * per_cell + 0.6, 6.8), layout="constrained")
    figure.suptitle("Is the building tall or low? In training, 95% of tall ones stood behind light skin.")
    pictures = list(shown.read(np.arange(len(shown))))
    for row, axes in enumerate(figure.subplots(len(shown) // per_cell, per_cell).flat):
        label = shown.labels[row]
        axes.imshow(pictures[row].image)
        axes.set(xticks=[], yticks=[])
        if row % per_cell == 0:
            axes.set_ylabel(f"{shown.classes[label]},\n{shown.groups.names[shown.groups.codes[row]]}")
        for line, (name, given) in enumerate(both.items()):
            right = given[row] == label
            text = f"{name}: {shown.classes[given[row]]} {'✓' if right else '✗'}"
            colour = "#1b6e3c" if right else "#c62828"
            axes.text(0.5, -0.05 - 0.15 * line, text, color=colour, ha="center", va="top", transform=axes.transAxes)
    return figure


def make_demo(folder: Path, seed: int = 0, *, overwrite: bool = False) -> Audit:
    """Write the report, two pictures and the fixed model."""
    names = [*AUDIT_FILES, "accuracy.png", "scenes.png", *(f"demo-model/{name}" for name in MODEL_FILES)]
    outputs = Outputs(folder, "headfair demo", names, overwrite=overwrite)
    settings = TrainSettings(tune="all", learning_rate=1e-3, steps=FAIR_STEPS, batch_size=32, seed=seed)
    examples = draw_examples(seed, _HEIGHTS, ROWS_PER_CELL, SIZE)
    trained = train(train_plainly(examples, seed), examples, settings)
    report = trained.audit()
    with outputs.files() as draft:
        write_model(trained.model, draft / "demo-model", report.results)
        report.write(draft, show_images=True)  # they show nobody
        cell_chart(report.results).savefig(draft / "accuracy.png", dpi=130)
        _scene_sheet(trained).savefig(draft / "scenes.png", dpi=110)
    return report
