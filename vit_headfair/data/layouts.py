"""Reads a table, class folders or a public data set, as its makers ship it, into one kind of listing."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import column_key, is_table, read_table, read_text

from .images import files_under
from .splits import SPLIT_NAMES

FILE_COLUMNS = ("file", "file_path", "filename", "file_name", "filepath", "path", "image", "image_id")
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_UTKFACE_NAME = re.compile(r"(\d{1,3})_([01])_([0-4])_\d+\W.*")
_UTKFACE_RACES = ("White", "Black", "Asian", "Indian", "Other")
_AGE_BANDS = {"0-17": 0, "18-29": 18, "30-49": 30, "50+": 50}


@dataclass
class Listing:
    table: pd.DataFrame
    """Strings, with a `file` column that is relative to `root`."""
    root: Path
    tables: list[Path] = field(default_factory=list)
    """The files that the labels were read from."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Files that have no row, each with the reason."""


def read_listing(path: Path, columns: Sequence[str]) -> Listing:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    readers = {
        "list_attr_celeba.txt": _celeba,
        "list_attr_celeba.csv": _celeba,
        "Anno/list_attr_celeba.txt": _celeba,
        "fairface_label_train.csv": _fairface,
        "fairface_label_val.csv": _fairface,
        "index.csv": _table,
        "PPB-2017-metadata.csv": _table,
        "labels.csv": _table,
    }
    if path.is_file():
        listing = (_celeba if path.stem == "list_attr_celeba" else _table)(path, columns)
    elif known := next((name for name in readers if (path / name).is_file()), None):
        listing = readers[known](path / known, columns)
    elif metadata := sorted(file for name in _METADATA for file in (*path.glob(name), *path.glob(f"*/{name}"))):
        listing = _image_folder(path, metadata, columns)
    else:
        listing = _folders(path, columns)
    if missing := [name for name in columns if name not in listing.table]:
        raise UserError(f"{path} has no column {', '.join(missing)}. It has: {', '.join(listing.table.columns)}.")
    return listing


def _root_of(files: pd.Series, *candidates: Path) -> Path:
    first = files.head(20)
    return next((root for root in candidates if any((root / name).is_file() for name in first)), candidates[0])


def _table(path: Path, columns: Sequence[str]) -> Listing:
    table = read_table(path, [FILE_COLUMNS, *columns])
    table["file"] = table["file"].str.replace("\\", "/")
    # GeoDE and PPB keep their images in a folder that their tables leave out.
    return Listing(table, _root_of(table["file"], path.parent, path.parent / "images", path.parent / "imgs"), [path])


def _image_folder(root: Path, files: list[Path], columns: Sequence[str]) -> Listing:
    """Hugging Face's layout: a metadata file beside the images, or in a folder for each split."""
    if len({file.parent for file in files}) < len(files):
        raise UserError(f"{root} has several metadata files in one folder. Pass the one to read.")
    tables = []
    for file in files:
        table, folder = _table(file, columns).table, file.parent.relative_to(root)
        table["file"] = [(folder / name).as_posix() for name in table["file"]]
        if "split" not in table:
            split = table["file"].str.partition("/")[0]
            table = table.assign(split=split) if split.str.lower().isin(SPLIT_NAMES).all() else table
        tables.append(table)
    table = pd.concat(tables).fillna("")
    unlisted = {image.relative_to(root).as_posix() for image in files_under(root).images}
    unlisted -= {*table["file"], *table.get("mask", ())}
    return Listing(table, root, files, [(file, "not in the metadata") for file in sorted(unlisted)])


def _fairface(path: Path, columns: Sequence[str]) -> Listing:
    """The official validation set is the only held-out one, so it is the test split."""
    parts = {"train": "fairface_label_train.csv", "test": "fairface_label_val.csv"}
    present = {split: path.with_name(name) for split, name in parts.items() if path.with_name(name).exists()}
    tables = [_table(file, columns).table.assign(split=split) for split, file in present.items()]
    table = pd.concat(tables) if len(tables) > 1 else tables[0].drop(columns="split")
    return Listing(
        table, _root_of(table["file"], path.parent, *path.parent.glob("fairface-img-*/")), [*present.values()]
    )


def _celeba(path: Path, columns: Sequence[str]) -> Listing:
    """The authors' .txt files, or Kaggle's .csv ones."""
    home = path.parent.parent if path.parent.name == "Anno" else path.parent
    table, tables = _celeba_list(path).replace({"1": "yes", "-1": "no"}), [path]
    # Not list_bbox: its boxes belong to the unaligned photographs.
    if (landmarks := path.with_stem("list_landmarks_align_celeba")).exists():
        table = table.join(_celeba_list(landmarks))
        tables.append(landmarks)
    for folder in (home, home / "Eval"):
        if (partition := folder / f"list_eval_partition{path.suffix}").exists():
            parts = _celeba_list(partition) if is_table(path) else _spaced(partition, names=["part"], index_col=0)
            table["split"] = parts.iloc[:, 0].map({"0": "train", "1": "val", "2": "test"})
            tables.append(partition)
    if (identities := path.with_name("identity_CelebA.txt")).exists():
        table["identity"] = _spaced(identities, names=["identity"], index_col=0)["identity"]
    table = table.fillna("").rename_axis("file").reset_index()
    roots = [home / above / "img_align_celeba" for above in ("", "Img", "img_align_celeba")]
    return Listing(table, _root_of(table["file"], *roots), tables)


def _celeba_list(path: Path) -> pd.DataFrame:
    if is_table(path):
        return read_table(path, [FILE_COLUMNS]).set_index("file")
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
    files, others = ([path.relative_to(root) for path in paths] for paths in files_under(root))
    if not files:
        raise UserError(f"{root} holds no images and no label file that is known by name. Pass the table itself.")
    rows = [_utkface_row(file) for file in files]
    if 2 * sum(map(bool, rows)) <= len(rows):
        rows = [_folder_row(file, columns) for file in files]
        _check_class_folders(root, list(filter(None, rows)), columns, others)
    table = pd.DataFrame([{"file": file.as_posix(), **row} for file, row in zip(files, rows, strict=True) if row])
    left_out = [
        (str(file), "its name and folder give no label") for file, row in zip(files, rows, strict=True) if not row
    ]
    left_out += [(str(file), "hidden, or not a known type of image") for file in others]
    return Listing(table.fillna(""), root, [], left_out)


def _check_class_folders(root: Path, rows: list[dict[str, str]], columns: Sequence[str], others: list[Path]) -> None:
    layout = f"Class folders are read as {root}/{'/'.join(name.upper() for name in columns)}/image.jpg"
    tables = [str(root / file) for file in others if is_table(file)]
    advice = f" If the labels are in {' or '.join(tables[:3])}, pass that file." if tables else ""
    if not any(columns[-1] in row for row in rows):
        raise UserError(f"{layout}, and no image lies that deep.{advice}")
    if len(classes := {row[columns[0]] for row in rows}) == 1:
        raise UserError(f"{layout}, which gives the single class {classes.pop()!r}.{advice}")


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
