"""Divides rows into train, val and test."""

import numpy as np
import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import fold

from ..settings import MIN_CELL

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), "val"
)
SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}
UNUSED = "unused"
HELD_OUT_SHARE = 0.15
MAX_VALIDATION_PER_CELL = 500


def parse_splits(column: pd.Series) -> np.ndarray:
    splits = column.map({value: SPLIT_NAMES.get(fold(value)) for value in column.unique()})
    if splits.isna().any():
        first = int(splits.isna().to_numpy().argmax())
        raise UserError(
            f"The split column holds {column.iloc[first]!r} ({column.index.name or 'row'} {column.index[first]}). "
            "Every row needs train, val or test. Without the column, a split is made for you."
        )
    return splits.to_numpy(object)


def complete_splits(
    given: np.ndarray | None, cells: np.ndarray, units: np.ndarray, seed: int, seen: np.ndarray | None = None
) -> np.ndarray:
    """Keep a given split, carving `val` out of `train` if it has none. Without one, carve out `test` as well.

    Each label × group cell gives its share, and a small cell gives up to a third so that it can be ranked. The rows of
    a unit stay together, and the order of the rows does not matter. A row that is `seen`, because the starting model
    was trained on it, is never held out; nor is a row whose unit has one that training gets.
    """
    rows = pd.DataFrame({"cell": cells, "unit": units, "split": "train" if given is None else given})
    rows["seen"] = False if seen is None else seen
    rows["seen"] = rows.groupby("unit")["seen"].transform("any")
    had_validation = set(rows["cell"][rows["split"] == "val"])
    rows["split"] = rows["split"].where(~shares_unit(rows["split"].to_numpy(), units), UNUSED)
    rows.loc[rows["seen"] & (rows["split"] == "val"), "split"] = "train"
    # Carve where the data has no validation rows, and in a cell that lost all of its own.
    lacking = (had_validation or set(cells.tolist())) - set(rows["cell"][rows["split"] == "val"])
    sizes = rows["cell"].map(rows["cell"].value_counts())
    rows["cell"] = rows.assign(size=sizes).sort_values(["size", "cell"]).groupby("unit")["cell"].transform("first")
    chosen: dict[str, str] = {}
    for _, cell in rows[rows["cell"].isin(lacking)].groupby("cell"):
        chosen |= _carve(cell, seed, with_test=given is None)
    carved = rows["unit"].map(chosen).to_numpy(object)
    return np.where(pd.isna(carved) | (rows["split"] == UNUSED), rows["split"].to_numpy(object), carved)


def shares_unit(splits: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The held-out rows whose person also has a row in an earlier split."""
    rank = pd.Series(splits).map(SPLIT_ORDER)
    return (rank > rank.groupby(units).transform("min")).to_numpy()


def _carve(cell: pd.DataFrame, seed: int, *, with_test: bool) -> dict[str, str]:
    training = cell[cell["split"] == "train"]
    share = max(round(HELD_OUT_SHARE * len(training)), min(MIN_CELL, len(training) // 3))
    free = training[~training["seen"]]
    if len(free) < len(training) and not len(free):  # all that the starting model has not seen are the test rows
        free, with_test = cell[~cell["seen"] & (cell["split"] == "test")], True
    sizes = free["unit"].value_counts().sort_index()
    sizes = sizes.iloc[np.random.default_rng(seed).permutation(len(sizes))]
    most = len(sizes) // (1 + with_test + (not training["seen"].any()))  # leaves a unit for each other split

    def first(ordered: pd.Series, rows: int) -> pd.Index:
        return ordered.index[: min(most, int(np.searchsorted(ordered.cumsum(), rows)) + bool(rows))]

    chosen = dict.fromkeys(first(sizes, min(share, MAX_VALIDATION_PER_CELL)), "val")
    return chosen | dict.fromkeys(first(sizes[::-1], share * with_test), "test")
