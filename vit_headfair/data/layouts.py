"""Reads a table, class folders or a public data set, as its makers ship it, into one kind of listing."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import column_key, read_table, read_text

from .images import images_under
from .splits import SPLIT_NAMES

_FILE = ("file", "file_path", "filename", "file_name", "filepath", "path", "image", "image_id")
_UTKFACE_NAME = re.compile(r"(\d{1,3})_([01])_([0-4])_\d+\W.*")
_UTKFACE_RACES = ("White", "Black", "Asian", "Indian", "Other")
_AGE_BANDS = {"0-17": 0, "18-29": 18, "30-49": 30, "50+": 50}


@dataclass
class Listing:
    table: pd.DataFrame
    """Strings, with a `file` column that is relative to `root`."""
    root: Path
    malformed: list[str] = field(default_factory=list)
    """Files that were left out, because their names or places do not give their labels."""


def read_listing(path: Path, columns: Sequence[str]) -> Listing:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    readers = {
        "list_attr_celeba.txt": _celeba,
        "Anno/list_attr_celeba.txt": _celeba,
        "fairface_label_train.csv": _fairface,
        "fairface_label_val.csv": _fairface,
        "index.csv": _table,
        "PPB-2017-metadata.csv": _table,
        "labels.csv": _table,
    }
    if path.is_file():
        listing = (_celeba if path.name == "list_attr_celeba.txt" else _table)(path, columns)
    elif known := next((name for name in readers if (path / name).is_file()), None):
        listing = readers[known](path / known, columns)
    else:
        listing = _folders(path, columns)
    if missing := [name for name in columns if name not in listing.table]:
        raise UserError(f"{path} has no column {', '.join(missing)}. It has: {', '.join(listing.table.columns)}.")
    return listing


def _root_of(files: pd.Series, *candidates: Path) -> Path:
    first = files.head(20)
    return next((root for root in candidates if any((root / name).is_file() for name in first)), candidates[0])


def _table(path: Path, columns: Sequence[str]) -> Listing:
    table = read_table(path, [_FILE, *columns])
    table["file"] = table["file"].str.replace("\\", "/")
    # GeoDE and PPB keep their images in a folder that their tables leave out.
    return Listing(table, _root_of(table["file"], path.parent, path.parent / "images", path.parent / "imgs"))


def _fairface(path: Path, columns: Sequence[str]) -> Listing:
    """The official validation set is the only held-out one, so it is the test split."""
    parts = {"train": "fairface_label_train.csv", "test": "fairface_label_val.csv"}
    present = {split: path.with_name(name) for split, name in parts.items() if path.with_name(name).exists()}
    tables = [_table(file, columns).table.assign(split=split) for split, file in present.items()]
    table = pd.concat(tables) if len(tables) > 1 else tables[0].drop(columns="split")
    return Listing(table, _root_of(table["file"], path.parent, *path.parent.glob("fairface-img-*/")))


def _celeba(path: Path, columns: Sequence[str]) -> Listing:
    home = path.parent.parent if path.parent.name == "Anno" else path.parent
    table = _celeba_list(path).replace({"1": "yes", "-1": "no"})
    # Not list_bbox: its boxes belong to the unaligned photographs.
    if (landmarks := path.with_name("list_landmarks_align_celeba.txt")).exists():
        table = table.join(_celeba_list(landmarks))
    for partition in (home / "list_eval_partition.txt", home / "Eval/list_eval_partition.txt"):
        if partition.exists():
            parts = _spaced(partition, names=["part"], index_col=0)["part"]
            table["split"] = parts.map({"0": "train", "1": "val", "2": "test"})
    table = table.fillna("").rename_axis("file").reset_index()
    return Listing(table, _root_of(table["file"], home / "img_align_celeba", home / "Img/img_align_celeba"))


def _celeba_list(path: Path) -> pd.DataFrame:
    table = _spaced(path, skiprows=1).rename(columns=column_key)  # the unnamed file column becomes the index
    if isinstance(table.index, pd.RangeIndex) or table.isna().any(axis=None):
        raise UserError(f"{path} is cut short or is not CelebA's: a count, the names, then a line for each image.")
    return table


def _spaced(path: Path, **options: object) -> pd.DataFrame:
    try:
        return pd.read_csv(io.StringIO(read_text(path)), sep=r"\s+", dtype=str, **options)
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _folders(root: Path, columns: Sequence[str]) -> Listing:
    files = [path.relative_to(root) for path in images_under(root)]
    if not files:
        raise UserError(f"{root} holds no images and no label file that is known by name. Pass the table itself.")
    rows = [_utkface_row(file) for file in files]
    if 2 * sum(map(bool, rows)) <= len(rows):
        rows = [_folder_row(file, columns) for file in files]
        if not any(row and columns[-1] in row for row in rows):
            layout = "/".join(name.upper() for name in columns)
            raise UserError(f"Class folders are read as {root}/{layout}/image.jpg, and no image lies that deep.")
    table = pd.DataFrame([{"file": file.as_posix(), **row} for file, row in zip(files, rows, strict=True) if row])
    return Listing(table.fillna(""), root, [str(file) for file, row in zip(files, rows, strict=True) if not row])


def _utkface_row(file: Path) -> dict[str, str] | None:
    if not (match := _UTKFACE_NAME.fullmatch(file.name)):
        return None
    age, gender, race = map(int, match.groups())
    band = [name for name, youngest in _AGE_BANDS.items() if age >= youngest][-1]
    return {"age": str(age), "age_band": band, "gender": ("Male", "Female")[gender], "race": _UTKFACE_RACES[race]}


def _folder_row(file: Path, columns: Sequence[str]) -> dict[str, str] | None:
    """`[SPLIT/]LABEL/GROUP/image`. An image directly in its label's folder has no group."""
    folders = list(file.parts[:-1])
    row = {"split": folders.pop(0)} if folders and folders[0].lower() in SPLIT_NAMES else {}
    return row | dict(zip(columns, folders, strict=False)) if folders else None
