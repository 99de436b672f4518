"""Reads workbooks, Parquet and JSON as rows of text, the form that a CSV file has."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import UserError
from .text import read_text

Grid = list[list[str]]
MAX_CELLS = 250_000_000
_SPACE = re.compile(r"\s*")


def _text(value: object) -> str:
    """A cell as a spreadsheet would save it: 3.0 is 3."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _check_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:  # these formats are compressed, so their size says little
        raise UserError(f"{path} has more than the limit of {MAX_CELLS:,} cells.")


def _workbook(path: Path, _: str) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError as error:
        raise UserError(f"{path} is damaged, has a password, or is not a workbook ({error}).") from error
    _check_cells(path, sum(sheet.total_height * sheet.total_width for sheet in sheets))
    return {sheet.name: [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)] for sheet in sheets}


def _parquet(path: Path, _: str) -> dict[str, Grid]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            _check_cells(path, file.metadata.num_rows * file.metadata.num_columns)
            names = [field.name for field in file.schema_arrow if "binary" not in str(field.type)]
            columns = [map(_text, column.to_pylist()) for column in file.read(names).columns]
    except ArrowException as error:
        raise UserError(f"{path} is damaged or is not Parquet ({error}).") from error
    return {"": [names, *map(list, zip(*columns, strict=True))]}


def _json(path: Path, only_column: str) -> dict[str, Grid]:
    """Records or plain values: one a line, in a list, in a list under one key, or as pandas writes columns."""
    values = _json_values(path)
    records = _records_of(values[0]) if len(values) == 1 else values
    if records and all(isinstance(record, list) for record in records):
        return {"": [list(map(_text, record)) for record in records]}
    records = [record if isinstance(record, dict) else {only_column: record} for record in records]
    names = list(dict.fromkeys(name for record in records for name in record))
    _check_cells(path, len(names) * len(records))
    return {"": [names, *([_text(record.get(name)) for name in names] for record in records)]}


def _json_values(path: Path) -> list[Any]:
    text, decoder, values, end = read_text(path), json.JSONDecoder(), [], 0
    try:
        while (end := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, end)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is neither JSON nor JSON Lines ({error}).") from error
    return values


def _records_of(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    if {"columns", "data"} <= lists.keys():
        return [lists["columns"], *lists["data"]]
    if len(tables := [value for value in lists.values() if isinstance(value[0], dict)]) == 1:
        return tables[0]
    if document and all(isinstance(value, dict) for value in document.values()):
        rows = dict.fromkeys(row for column in document.values() for row in column)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    if len({len(value) for value in lists.values()}) == 1 and (len(lists) == len(document) or "prompts" in lists):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [document]


GRID_READERS: dict[str, Callable[[Path, str], dict[str, Grid]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _json),
    ".parquet": _parquet,
}
"""Each takes the file and a name for a column that has none, and gives a grid for each sheet."""
