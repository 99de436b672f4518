"""Turns a column of typed-in labels into classes or groups."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pandas as pd
from timm.utils import natural_key

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import fold

from ..tasks import MISSING

_YES = {"1", "yes", "y", "true", "positive", "pos", "present"}
_NO = {"0", "-1", "no", "n", "false", "negative", "neg", "absent"}
_UNREMARKABLE = re.compile(r"(no|not|non|without)[ _-].+|none|normal|benign|healthy|control")
_MAX_UNBANDED_VALUES = 10
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"\d{{1,2}}[-. ]+{_MONTH}(?:-\d+)?|{_MONTH}[- ]\d+|\d{{1,4}}([-/.])\d{{1,2}}\1\d{{2,4}}(?: [\d:]+)?"
)
_SPREADSHEET_ERROR = re.compile(r"#(n/a|(ref|value|div/0|num|null)!|name\?)")


def value_key(value: str) -> str:
    """Equal for `White` and `white `, and for `1` and `1.0`, but not for `1` and `1,000`."""
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", fold(value))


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


def positive_class(classes: Sequence[str]) -> int | None:
    """Which of two classes is the positive one, if their names say."""
    keys = [value_key(name) for name in classes]
    votes = [(key in _YES) - (key in _NO or bool(_UNREMARKABLE.fullmatch(key))) for key in keys]
    return None if len(votes) != 2 or votes[0] == votes[1] else int(votes[1] > votes[0])


def yes_or_no(values: Sequence[str]) -> list[int] | None:
    """1 or 0 for each value, if all are such. Beside 0 and 1, -1 means uncertain, as in CheXpert."""
    keys = [value_key(value) for value in values]
    if not set(keys) <= _YES | _NO:
        return None
    return [MISSING if key == "-1" and "0" in keys else int(key in _YES) for key in keys]


def tag_columns(table: pd.DataFrame) -> np.ndarray:
    """`[rows, columns]` from one yes-or-no column for each class."""
    columns = []
    for name in table:
        codes, values = encode(table[name])
        if (answers := yes_or_no(values)) is None:
            raise UserError(f"Each of several label columns holds yes or no (1 or 0). {name!r} holds {values[:6]}.")
        columns.append(np.array([*answers, MISSING], np.int8)[codes])
    return np.stack(columns, 1)


def tag_lists(column: pd.Series) -> tuple[np.ndarray, list[str]] | None:
    """`[rows, classes]` and the classes, if the cells are lists such as `a|b` or `["a", "b"]`."""
    codes, cells = pd.factorize(column)
    if not any("|" in cell or cell.startswith(('["', "[]")) or re.fullmatch(r"\[\d+(, \d+)*]", cell) for cell in cells):
        return None
    try:
        lists = [list(map(str, json.loads(cell))) if cell.startswith("[") else cell.split("|") for cell in cells]
    except ValueError as error:
        raise UserError(f'The column {column.name!r} must hold lists as a|b or ["a", "b"] ({error}).') from error
    items = pd.Series(lists).explode().fillna("").astype(str).rename(column.name)
    classes, names = encode(items)
    tags = np.zeros((len(cells), len(names)), np.int8)
    tags[items.index[classes != MISSING], classes[classes != MISSING]] = 1
    return tags[codes], names


def as_numbers(column: pd.Series) -> pd.Series:
    """NaN where a cell is no number. A comma is a decimal mark, and a percent sign divides by 100."""
    with suppress(ValueError):  # several times as quick, where every cell is plain
        numbers = column.astype("float64[pyarrow]").astype(float) if column.dtype == "str" else column.astype(float)
        return numbers.where(np.isfinite(numbers))
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    text = column[numbers.isna().to_numpy()].str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    again = pd.to_numeric(text.str.removesuffix("%"), errors="coerce") / np.where(text.str.endswith("%"), 100, 1)
    numbers[numbers.isna().to_numpy()] = again.to_numpy(float)
    return numbers.where(np.isfinite(numbers))


def encode_groups(column: pd.Series, edges: Sequence[float]) -> tuple[np.ndarray, list[str]]:
    """As `encode`, but numbers go into bands: at the given edges or, for an age or a measurement, at the quartiles."""
    codes, names = encode(column)
    values = as_numbers(pd.Series(names, dtype=str)).to_numpy()
    is_whole = bool((values[~np.isnan(values)] % 1 == 0).all())
    is_measure = not is_whole or "age" in str(column.name).split("_")
    if not edges and not (is_measure and (~np.isnan(values)).sum() > max(_MAX_UNBANDED_VALUES, len(names) / 2)):
        return codes, names
    if others := [name for name, value in zip(names, values, strict=True) if np.isnan(value)]:
        raise UserError(f"The column {column.name!r} is cut into bands, but holds {others[0]!r}. Use a number or none.")
    if not edges:
        quartiles = np.quantile(values[codes[codes != MISSING]], [0.25, 0.5, 0.75], method="higher")
        edges = [edge if is_whole else float(f"{edge:.3g}") for edge in quartiles if edge > values.min()]
    edges = sorted(set(edges or [np.sort(values)[1]]))
    is_whole &= all(edge % 1 == 0 for edge in edges)
    inner = [f"{low:g} to {high - 1:g}" if is_whole else f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    bands = np.append(np.searchsorted(edges, values, "right"), MISSING)[codes]
    return bands, [f"under {edges[0]:g}", *inner, f"{edges[-1]:g} and over"]
