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
TEST_ROWS = 250


def main(utkface: Path, table: Path, /, seed: int = 0) -> None:
    faces = read_listing(utkface, ["gender", "race"]).table
    faces = faces[faces["race"].isin(USUAL_GENDER) & (faces["age"].astype(int) >= 18)]
    parts = []
    for (gender, race), cell in faces.groupby(["gender", "race"]):
        training = TRAINING_ROWS["usual" if USUAL_GENDER[race] == gender else "unusual"]
        splits = np.repeat(["test", "val", "train"], [TEST_ROWS, VALIDATION_ROWS, training])
        parts.append(cell.sample(len(splits), random_state=seed).assign(split=splits))
    task = pd.concat(parts)
    task["file"] = [str(utkface.resolve() / name) for name in task["file"]]
    write_table(task[["file", "gender", "race", "split"]], table)


if __name__ == "__main__":
    tyro.cli(main)
