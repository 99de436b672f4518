"""Turns a column of typed-in labels into classes or groups."""

import re

import numpy as np
import pandas as pd
from timm.utils import natural_key

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import fold

MISSING = -1
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"\d{{1,2}}[-. ]+{_MONTH}(?:-\d+)?|{_MONTH}[- ]\d+|\d{{1,4}}([-/.])\d{{1,2}}\1\d{{2,4}}(?: [\d:]+)?"
)
_SPREADSHEET_ERROR = re.compile(r"#(n/a|(ref|value|div/0|num|null)!|name\?)")


def value_key(value: str) -> str:
    """Equal for `White` and `white `, and for `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", fold(value))


def encode(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's index, `MISSING` for an empty cell, and the names: in natural order, as most often spelt."""
    commonest_first = column.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    keys = {spelling: value_key(spelling) for spelling in commonest_first}
    names: dict[str, str] = {}
    for spelling, key in keys.items():
        if key:
            names.setdefault(key, " ".join(spelling.split()))
    _refuse_spreadsheet_damage(str(column.name), names)
    order = {key: index for index, key in enumerate(sorted(names, key=natural_key))}
    codes = column.map({spelling: order.get(key, MISSING) for spelling, key in keys.items()})
    return codes.to_numpy(np.int64), [names[key] for key in order]


def _refuse_spreadsheet_damage(column: str, names: dict[str, str]) -> None:
    dates = [name for key, name in names.items() if _DATE.fullmatch(key)]
    if 0 < len(dates) < len(names):
        raise UserError(
            f"The column {column!r} holds dates among other values: {', '.join(dates[:5])}. A spreadsheet does this "
            "to ranges such as 3-9 and 10-19. Use the original file, or import the column as text."
        )
    if errors := [name for key, name in names.items() if _SPREADSHEET_ERROR.fullmatch(key)]:
        raise UserError(f"The column {column!r} holds the spreadsheet error {errors[0]}. Correct or empty those cells.")
