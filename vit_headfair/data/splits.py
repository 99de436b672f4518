"""Divides rows into train, val and test."""

import numpy as np
import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import fold

from ..settings import MIN_CELL

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), "val"
)
HELD_OUT_SHARE = 0.15
MAX_VALIDATION_PER_CELL = 500


def parse_splits(column: pd.Series) -> np.ndarray:
    splits = column.map(fold).map(SPLIT_NAMES)
    if splits.isna().any():
        first = int(splits.isna().to_numpy().argmax())
        raise UserError(
            f"The split column holds {column.iloc[first]!r} ({column.index.name or 'row'} {column.index[first]}). "
            "Every row needs train, val or test. Without the column, a split is made for you."
        )
    return splits.to_numpy(object)


def complete_splits(given: np.ndarray | None, cells: np.ndarray, fingerprints: np.ndarray, seed: int) -> np.ndarray:
    """Keep a given split, carving `val` out of `train` if it has none. Without one, carve out `test` as well.

    Each label × group cell gives its share, and a small cell gives up to a third so that it can be ranked. Copies of
    an image stay together, and the order of the rows does not matter.
    """
    splits = np.full(len(cells), "train", object) if given is None else given.copy()
    if "val" in splits:
        return splits
    rows = pd.DataFrame({"cell": cells, "image": fingerprints})[splits == "train"]
    chosen: dict[str, str] = {}
    for _, images in rows.sort_values(["image", "cell"]).drop_duplicates("image").groupby("cell")["image"]:
        shuffled = np.random.default_rng(seed).permutation(images.to_numpy(object))
        share = max(round(HELD_OUT_SHARE * len(images)), min(MIN_CELL, len(images) // 3))
        chosen |= dict.fromkeys(shuffled[: min(share, MAX_VALIDATION_PER_CELL)], "val")
        if given is None:
            chosen |= dict.fromkeys(shuffled[len(images) - share :], "test")
    splits[rows.index] = [chosen.get(image, "train") for image in rows["image"]]
    return splits
