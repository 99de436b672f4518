"""Reads a text file in the encodings that editors and spreadsheets save."""

from pathlib import Path

import chardet

from .errors import UserError

MAX_FILE_BYTES = 512 * 2**20
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")


def read_text(path: Path) -> str:
    """The file's text, from UTF-8, UTF-16 or Windows-1252, with every line ending as a line feed."""
    check_size(path)
    encoding = chardet.detect(path.read_bytes(), max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    try:
        return path.read_text(encoding or "undefined")
    except UnicodeError as error:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from error
