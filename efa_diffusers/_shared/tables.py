"""Reads and writes the tables that people keep in spreadsheets."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from .errors import UserError
from .files import atomic_file

MAX_TABLE_BYTES = 512 * 2**20
MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t|"
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_FORMULA = re.compile(r"\s*(?![+-]?\d+(\.\d+)?$)[=+\-@]")


def fold(text: str) -> str:
    """The form in which spellings that differ only in case, spacing or a closing full stop are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_INVISIBLE).split()).rstrip(". ")


def column_key(heading: str) -> str:
    """The name under which `read_table` returns a column: `Skin Tone` and `skin-tone` become `skin_tone`."""
    return re.sub(r"[ _-]+", "_", fold(heading))


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20} MB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def read_table(path: str | os.PathLike[str], columns: Sequence[str | tuple[str, ...]]) -> pd.DataFrame:
    """Read every named column as stripped strings, under its `column_key`, indexed by line number.

    The header is the first line that holds all of `columns`, which also settles the separator. A tuple lists one
    column's alternative headings; it is returned under the first. Only an empty cell is empty: `NA` stays `NA`.
    """
    path = Path(path)
    lines = list(io.StringIO(read_text(path)))
    wanted = [[column_key(name) for name in ((column,) if isinstance(column, str) else column)] for column in columns]
    start, separator, header = _find_header(path, lines[: MAX_TITLE_LINES + 1], wanted)
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=False)
    rows: dict[int, list[str]] = {}
    line = start + 2
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise UserError(f"{path}, line {line}: more cells than headings. Quote cells that hold {separator!r}.")
            if any("\n" in cell for cell in row):
                _refuse_open_quote(lines[line - 1 : start + 1 + reader.line_num], separator)
            if any(cells) and lines[line - 1].strip() != lines[start].strip():  # joined files repeat their header
                rows[line] = (cells + [""] * len(header))[: len(header)]
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: a quotation mark is not closed, or a cell is too long.") from error
    if not rows:
        raise UserError(f"{path} has no rows under its header.")
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="line"), columns=header, dtype=str)
    return table.loc[:, table.columns != ""]


def _refuse_open_quote(record: list[str], separator: str) -> None:
    # An open quote swallows the rows below it. Only these records are read strictly, so `"a" ,b` stays acceptable.
    list(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))


def _find_header(path: Path, lines: list[str], wanted: list[list[str]]) -> tuple[int, str, list[str]]:
    if not any(line.strip() for line in lines):
        raise UserError(f"{path} is empty.")
    readings = [
        (number, separator, [column_key(cell) for cell in cells])
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    ]

    def missing(header: list[str]) -> list[str]:
        return [names[0] for names in wanted if not set(names) & set(header)]

    number, separator, header = min(readings, key=lambda reading: (len(missing(reading[2])), len(reading[2]) < 2))
    if missing(header):
        found = ", ".join(filter(None, header))[:1000]
        raise UserError(f"{path} has no column {', '.join(missing(header))}. Line {number + 1} has: {found}.")
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise UserError(f"{path} has more than one column named {', '.join(repeated)}. Rename or delete one.")
    for names in wanted:
        header[header.index(next(name for name in names if name in header))] = names[0]
    return number, separator, header


def to_csv(table: pd.DataFrame) -> str:
    """CSV text in which no cell is a formula: text that a spreadsheet would run gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        text = re.sub("\r\n?", "\n", cell)  # the writer leaves a bare return unquoted, which would start a new cell
        return f"'{text}" if _FORMULA.match(text) else text

    return table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: Path) -> None:
    with atomic_file(path) as draft:
        draft.write_text(to_csv(table), encoding="utf-8")
