"""Writes the skewed UTKFace task: predict gender when, in training, it agrees with race 98% of the time.

    python examples/benchmarks/headfair_skewed_faces.py path/to/UTKFace skewed.csv
    headfair train --data skewed.csv --label gender --group race --img-size 112 --out skewed-model

UTKFace was collected and labelled by Zhang, Song and Qi (2017), and is for non-commercial research only.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from efa_diffusers._shared.tables import write_table
from vit_headfair.data.layouts import read_listing

USUAL_GENDER = {"White": "Male", "Black": "Female"}
TRAINING_ROWS = {"usual": 735, "unusual": 15}
VALIDATION_ROWS = 60
POOL_ROWS = {"usual": 795, "unusual": 225}
"""Every seed draws its training and validation rows from these. All other photographs are the test rows."""


def adults(utkface: Path) -> pd.DataFrame:
    faces = read_listing(utkface, ["gender", "race"]).table
    faces = faces[faces["age"].astype(int) >= 18].sort_values("file")
    return faces.assign(file=[str(utkface.resolve() / name) for name in faces["file"]])


def skewed_table(utkface: Path, seed: int) -> pd.DataFrame:
    faces, parts = adults(utkface), []
    for (gender, race), cell in faces[faces["race"].isin(USUAL_GENDER)].groupby(["gender", "race"]):
        kind = "usual" if USUAL_GENDER[race] == gender else "unusual"
        pool = cell.sample(POOL_ROWS[kind], random_state=0)
        splits = np.repeat(["val", "train"], [VALIDATION_ROWS, TRAINING_ROWS[kind]])
        parts.append(pool.sample(len(splits), random_state=seed).assign(split=splits))
        parts.append(cell.drop(pool.index).assign(split="test"))
    return pd.concat(parts)[["file", "gender", "race", "split"]]


def main(utkface: Path, table: Path, /, seed: int = 0) -> None:
    write_table(skewed_table(utkface, seed), table)


if __name__ == "__main__":
    tyro.cli(main)
