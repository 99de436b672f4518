"""Reads and writes the tables that people keep in spreadsheets."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .errors import UserError
from .files import atomic_file
from .grids import GRID_READERS, Grid
from .text import check_size, read_text

__all__ = ["MAX_TITLE_LINES", "column_key", "fold", "is_table", "read_table", "read_text", "to_csv", "write_table"]

MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t|"
_WHOLE_LINE = "\x1f"  # no text holds it, so a table of one column keeps its commas
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_FORMULA = re.compile(r"\s*(?![+-]?\d+(\.\d+)?$)[=+\-@]")
Wanted = list[list[str]]


def fold(text: str) -> str:
    """The form in which spellings that differ only in case, spacing or a closing full stop are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_INVISIBLE).split()).rstrip(". ")


def column_key(heading: str) -> str:
    """The name under which `read_table` returns a column: `Skin Tone` and `skin-tone` become `skin_tone`."""
    return re.sub(r"[ _-]+", "_", fold(heading))


def is_table(path: Path) -> bool:
    """Whether the name is one that only a table has. `read_table` reads any other file as delimited text too."""
    return path.suffix.lower() in (".csv", ".tsv", *GRID_READERS)


def read_table(path: str | os.PathLike[str], columns: Sequence[str | tuple[str, ...]]) -> pd.DataFrame:
    """Read every named column as stripped strings, under its `column_key`, indexed by line number.

    The file is delimited text, a workbook, Parquet, JSON or JSON Lines. The header is the first line that holds all
    of `columns`, which also settles the separator. A tuple lists one column's alternative headings; it is returned
    under the first. Only an empty cell is empty: `NA` stays `NA`.
    """
    path = Path(path)
    check_size(path)
    wanted = [[column_key(name) for name in ((column,) if isinstance(column, str) else column)] for column in columns]
    if read_grids := GRID_READERS.get(path.suffix.lower()):
        header, table = _from_grids(path, read_grids(path, wanted[0][0]), wanted)
    else:
        header, table = _from_text(path, wanted)
    names = _column_names(path, header, wanted)
    columns = [table[column].str.strip() for column in table]
    is_empty, is_header = (  # joined files repeat their header
        np.all([column == cell.strip() for column, cell in zip(columns, cells, strict=True)], axis=0)
        for cells in ([""] * len(columns), header.cells)
    )
    table = pd.DataFrame({name: column for name, column in zip(names, columns, strict=True) if name})
    if (is_empty | is_header).all():
        raise UserError(f"{path} has no rows under its header.")
    return table[~(is_empty | is_header)].rename_axis("line")


def _framed(path: Path, header: _Reading, wanted: Wanted, rows: Iterable[tuple[int, list[str]]]) -> pd.DataFrame:
    """Rows of any length, each with its line's number, under the header's columns."""
    _column_names(path, header, wanted)  # a wrong header explains more than the rows that do not fit it
    width, kept = len(header.cells), {}
    for line, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(f"{path}, line {line}: more cells than headings. Quote cells that hold the separator.")
        kept[line] = (cells + [""] * (width - len(cells)))[:width]
    return pd.DataFrame(list(kept.values()), index=list(kept), columns=range(width), dtype=str)


class _Reading(NamedTuple):
    """One line near the top, split in one way."""

    number: int
    separator: str
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        return [column_key(cell) for cell in self.cells]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.keys))

    def missing(self, wanted: Wanted) -> list[str]:
        return [names[0] for names in wanted if not set(names) & set(self.keys)]

    def preference(self, names: list[str]) -> int:
        return min(index for index, name in enumerate(names) if name in self.keys)


def _from_grids(path: Path, grids: dict[str, Grid], wanted: Wanted) -> tuple[_Reading, pd.DataFrame]:
    headers = {
        name: _find_header([_Reading(n, "", row) for n, row in enumerate(grid[: MAX_TITLE_LINES + 1])], wanted)
        for name, grid in grids.items()
        if any(map(any, grid))
    }
    if not headers:
        raise UserError(f"{path} is empty.")
    if len(fitting := [name for name, header in headers.items() if not header.missing(wanted)]) > 1:
        raise UserError(f"{path} has such a table on several sheets: {', '.join(fitting)}. Keep one of them.")
    name = min(headers, key=lambda name: len(headers[name].missing(wanted)))
    below = headers[name].number + 1
    return headers[name], _framed(path, headers[name], wanted, enumerate(grids[name][below:], below + 1))


def _from_text(path: Path, wanted: Wanted) -> tuple[_Reading, pd.DataFrame]:
    lines = list(io.StringIO(read_text(path)))
    if not any(line.strip() for line in lines[: MAX_TITLE_LINES + 1]):
        raise UserError(f"{path} is empty.")
    readings = [
        _Reading(number, separator, cells)
        for number, line in enumerate(lines[: MAX_TITLE_LINES + 1])
        for separator in _SEPARATORS
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    ]
    header = _find_header(readings, wanted)
    start, separator = header.number + 1, header.separator if header.cells[1:] else _WHOLE_LINE
    plain = _plain_rows(lines, start, separator, len(header.cells))
    return header, _framed(path, header, wanted, _records(path, lines, start, separator)) if plain is None else plain


def _plain_rows(lines: list[str], start: int, separator: str, width: int) -> pd.DataFrame | None:
    """Rows with no quotation marks and no missing cells, as programs write them, which Arrow reads far quicker."""
    from pyarrow import ArrowInvalid
    from pyarrow import csv as arrow

    body, names = "".join(lines[start:]).rstrip("\n").encode(), list(map(str, range(width)))
    if b'"' in body or b"\n\n" in body or body.startswith(b"\n"):
        return None
    options = arrow.ReadOptions(column_names=names, block_size=2**24), arrow.ParseOptions(delimiter=separator)
    try:
        table = arrow.read_csv(
            io.BytesIO(body), *options, arrow.ConvertOptions(column_types=dict.fromkeys(names, "string"))
        )
    except ArrowInvalid:
        return None
    return table.to_pandas().set_axis(range(start + 1, start + 1 + len(table)))


def _records(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), start + 1
    try:
        for row in reader:
            if start + reader.line_num > line or (row and "\n" in row[-1]):
                # An open quote swallows the rows below. Only such records are read strictly, so `"a" ,b` is accepted.
                record = lines[line - 1 : start + reader.line_num]
                list(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
            yield line, row
            line = start + 1 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: a quotation mark is not closed, or a cell is too long.") from error


def _find_header(readings: list[_Reading], wanted: Wanted) -> _Reading:
    """The first reading that holds the most columns, unless it is a title such as `Prompts` over the real header."""
    fewest = min(len(reading.missing(wanted)) for reading in readings)
    best = [reading for reading in readings if len(reading.missing(wanted)) == fewest]
    if fewest:
        return min(best, key=lambda reading: reading.filled < 2)
    header, *others = sorted(best, key=lambda reading: (reading.number, -len(reading.cells)))
    for other in others:
        if header.filled == 1 and other.number > header.number and _is_title(header, other, readings, wanted[0]):
            header = other
    return header


def _is_title(lone: _Reading, later: _Reading, readings: list[_Reading], names: list[str]) -> bool:
    """Whether a lone heading is a title over `later`, or heads one column in which `later` is a row of prose."""
    lines = [reading for reading in readings if reading.separator == later.separator and reading.filled]
    as_preferred = later.preference(names) <= lone.preference(names)
    if later.filled == 1:
        return as_preferred and not any(lone.number < line.number < later.number for line in lines)
    if len(lone.cells) > 1:
        return lone.separator == later.separator
    above = [line for line in lines if lone.number < line.number < later.number]
    widths = {len(line.cells) for line in lines if line.number > later.number}
    is_prose = later.separator == "," and not as_preferred and (above or any(" " in cell for cell in later.cells))
    return widths == {len(later.cells)} and not is_prose


def _column_names(path: Path, header: _Reading, wanted: Wanted) -> list[str]:
    keys = header.keys
    if missing := header.missing(wanted):
        found = ", ".join(filter(None, keys))[:1000]
        raise UserError(f"{path} has no column {', '.join(missing)}. Line {header.number + 1} has: {found}.")
    if repeated := sorted({name for name in keys if name and keys.count(name) > 1}):
        raise UserError(f"{path} has more than one column named {', '.join(repeated)}. Rename or delete one.")
    for names in wanted:
        keys[keys.index(names[header.preference(names)])] = names[0]
    return keys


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
