"""Writes the CelebA task: find blond hair, when few men have it.

    python examples/benchmarks/headfair_blond_faces.py list_attr_celeba.csv path/to/images blond.csv

CelebA was collected and labelled by Liu, Luo, Wang and Tang (2015), and is for non-commercial research only.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from efa_diffusers._shared.tables import write_table

TEST_ROWS, MIN_TEST_ROWS = 200, 100
MAX_TRAINING_ROWS = 500
"""For each cell. A smaller cell keeps `MIN_TEST_ROWS` to test on, and trains on the rest."""
VALIDATION_SHARE = 0.25


def blond_table(attributes: Path, images: Path, seed: int) -> pd.DataFrame:
    """`attributes` has the file names in its first column. Only the images that are there are used."""
    table, parts = pd.read_csv(attributes, index_col=0), []
    table = table[table.index.isin([file.name for file in images.iterdir()])]
    faces = pd.DataFrame(
        {
            "file": [str(images.resolve() / name) for name in table.index],
            "blond": np.where(table["Blond_Hair"] > 0, "yes", "no"),
            "gender": np.where(table["Male"] > 0, "Male", "Female"),
        }
    )
    for _, cell in faces.groupby(["blond", "gender"]):
        cell = cell.sample(frac=1, random_state=0)
        tested = TEST_ROWS if len(cell) > 2 * TEST_ROWS else MIN_TEST_ROWS
        pool = cell[tested:][:MAX_TRAINING_ROWS].sample(frac=1, random_state=seed)
        parts.append(pool.assign(split=np.where(np.arange(len(pool)) < VALIDATION_SHARE * len(pool), "val", "train")))
        parts.append(cell[:tested].assign(split="test"))
    return pd.concat(parts)


def main(attributes: Path, images: Path, table: Path, /, seed: int = 0) -> None:
    write_table(blond_table(attributes, images, seed), table)


if __name__ == "__main__":
    tyro.cli(main)
