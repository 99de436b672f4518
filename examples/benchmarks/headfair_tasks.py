"""The three tasks of the HeadFair benchmark."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from headfair_skewed_faces import adults, skewed_table

import vit_headfair
from efa_diffusers._shared.scenes import PLACES
from efa_diffusers._shared.scenes.looks import BUILDINGS
from efa_diffusers._shared.tables import write_table
from vit_headfair.demo import draw_examples

AGE_BANDS = {"18-29": 29, "30-49": 49, "50+": np.inf}
AGE_SPLITS = {"train": 0.3, "val": 0.1, "test": 0.6}
SCENES_PER_CELL = {"train": (735, 15), "val": (60, 60), "test": (500, 500)}
"""As skewed as the faces."""


def age_table(utkface: Path, seed: int) -> pd.DataFrame:
    faces = adults(utkface)
    faces = faces[faces["race"] != "Other"].sample(frac=1, random_state=seed)
    band = pd.cut(faces["age"].astype(int), [0, *AGE_BANDS.values()], labels=list(AGE_BANDS)).astype(str)
    cells = faces.groupby([band, "race", "gender"])["file"]
    place_in_cell = cells.cumcount() / cells.transform("size")
    split = np.array(list(AGE_SPLITS))[np.searchsorted(np.cumsum(list(AGE_SPLITS.values())), place_in_cell, "right")]
    return faces.assign(band=band, split=split)[["file", "band", "race", "gender", "split"]]


def with_roof(gabled: bool):
    """The label is the roof's shape: a pretrained ViT-B tells tall from low without error despite the skew."""
    places = [place for place in PLACES if BUILDINGS[place].gabled == gabled]
    return lambda scene, rng: replace(scene, place=rng.choice(places), tall_building=rng.random() < 0.5)


def load_task(task: str, seed: int, utkface: Path, folder: Path, size: int) -> vit_headfair.Examples:
    if task == "scenes":
        return draw_examples(seed, {"pitched": with_roof(True), "flat": with_roof(False)}, SCENES_PER_CELL, size)
    table = {"skewed": skewed_table, "age": age_table}[task](utkface, seed)
    write_table(table, folder / "labels.csv")
    label, *groups = table.columns[1:-1]
    return vit_headfair.read_data(folder / "labels.csv", label=label, group=groups)
