"""How often the judge is wrong on photographs whose labels are known."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image, ImageOps

from .._shared.errors import UserError
from .._shared.intervals import proportion_interval
from .._shared.progress import progress
from .._shared.tables import column_key, fold, read_table
from ..attributes import Axis
from ..perception.base import Judge


def judge_error(judge: Judge, table_file: Path, axes: Sequence[Axis]) -> dict[str, Any]:
    """For each axis: accuracy, and the deviation ratio that the errors alone would give a perfectly balanced set.

    Rows whose label is not one of the axis's values are counted and left out.
    """
    table = read_table(table_file, ["file", *(axis.name for axis in axes)])
    labels = {axis.name: table[column_key(axis.name)].map(fold) for axis in axes}
    for axis in axes:
        if missing := set(axis.values) - set(labels[axis.name]):
            found = ", ".join(sorted(set(labels[axis.name]))[:12])
            raise UserError(
                f"{table_file} has no row whose {axis.name} is {', '.join(sorted(missing))}. It has: {found}."
            )
    files = [table_file.parent / name.replace("\\", "/") for name in table["file"]]
    judged = pd.concat(
        pd.DataFrame(judge([ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in batch]))
        for batch in progress(list(batched(files, 16, strict=False)), "checking the judge", unit="batch")
    ).set_index(table.index)
    return {axis.name: _errors(labels[axis.name], judged[axis.name], axis) for axis in axes}


def _errors(labels: pd.Series, judged: pd.Series, axis: Axis) -> dict[str, Any]:
    known = labels.isin(list(axis.values))
    right, even = (labels == judged)[known], 1 / len(axis.values)
    balanced_shares = (
        pd.crosstab(labels[known], judged[known], normalize="index").mean().reindex(list(axis.values), fill_value=0)
    )
    return {
        "images": int(known.sum()),
        "left_out": int((~known).sum()),
        "accuracy": right.mean(),
        "interval": proportion_interval(int(right.sum()), len(right)),
        "accuracy_by_value": right.groupby(labels[known]).mean().to_dict(),
        "confusion": {
            true: {seen: int(((labels == true) & (judged == seen)).sum()) for seen in axis.values}
            for true in axis.values
        },
        "deviation_ratio": (balanced_shares - even).abs().max() / (1 - even),
    }
