"""Builds `Examples` from files or from a torch or Hugging Face data set."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import public_name
from efa_diffusers._shared.tables import column_key

from .assembly import assemble
from .columns import MAX_ROWS, Columns, check_count, labelled_rows, person_columns
from .examples import Examples, Picture
from .images import open_image, open_upright
from .layouts import read_listing
from .regions import drawn_region, is_region_column, mask_region

Key = str | int


def read_data(
    path: str | os.PathLike[str],
    *,
    label: str | Sequence[str],
    group: str | Sequence[str] = (),
    person: str | None = None,
    skip_bad_rows: bool = False,
) -> Examples:
    """Read a table, class folders, a Hugging Face image folder, FairFace, UTKFace, CelebA, GeoDE or PPB.

    Args:
        path: The table or the folder.
        label: The column to predict. Several yes-or-no columns, or one that holds lists, make a multi-label task.
        group: The group column, or several for their intersections. `age:30,50` cuts numbers into bands.
            Without one, `label_groups` can name the groups, or `train` and `audit` look for the rows that fail.
        person: The column that says whose photograph it is, or "none". By default, one named for a patient, person,
            subject, participant or identity.
        skip_bad_rows: Go on without the rows that have an unreadable image, a bad region, no label or two labels.
    """
    columns = Columns.parse(label, group, person)
    listing = read_listing(Path(path), columns.required)
    table, root = listing.table, listing.root.absolute()
    cells = {name: table[name].array for name in table if name == "file" or is_region_column(name)}

    def picture(row: int) -> Picture:
        values = {name: column[row] for name, column in cells.items()}
        image = open_image(root / values["file"])
        if mask := values.get("mask"):
            return Picture(image, mask_region(open_upright(root / mask.replace("\\", "/")), image.size))
        return Picture(image, drawn_region(values, image))

    rows = labelled_rows(table, columns, public_name(path))
    rows = replace(rows, picture=picture, left_out=tuple(listing.left_out), tables=tuple(listing.tables))
    if not columns.groups:
        private = person_columns(table.columns)
        rows = replace(
            rows, other_columns=table.drop(columns=[*cells, *columns.required, *private, "split"], errors="ignore")
        )
    return assemble(rows, skip_bad_rows=skip_bad_rows)


def from_dataset(
    dataset: Any,
    *,
    image: Key = "image",
    label: Key | Sequence[Key] = "label",
    group: Key | Sequence[Key] = "group",
    person: Key | None = None,
    mask: Key | None = None,
    split: Key | None = None,
    skip_bad_rows: bool = False,
) -> Examples:
    """Read an indexable data set, or a mapping from split names to several, such as a `DatasetDict`.

    The arguments are as for `read_data`, but are an item's keys, or its positions if it is a tuple. Images are PIL
    images, or untransformed tensors (`[C, H, W]`) or arrays (`[H, W, C]`). `ClassLabel` features and torchvision's
    `classes` give the names. Without groups, pass `group=()`.
    """
    parts = dict(dataset) if isinstance(dataset, Mapping) else {"": dataset}
    if not all(hasattr(part, "__len__") and hasattr(part, "__getitem__") for part in parts.values()):
        raise UserError("The data set must have a length and an index. Materialise a streaming one first.")
    check_count(sum(map(len, parts.values())), MAX_ROWS, "rows")
    places = [(name, index) for name, part in parts.items() for index in range(len(part))]
    first = parts[places[0][0]][0]
    labels, groups = _named(label, "label"), _named(group, "group")
    columns = Columns.parse(list(labels), list(groups), "person" if isinstance(person, int) else person)
    keys = {column_key(str(key)): key for key in first} if isinstance(first, Mapping) else {}
    keys |= {column_key(name): key for name, key in (labels | groups).items() if isinstance(key, int)}
    keys |= {"person": person} if isinstance(person, int) else {}
    fields = {name: keys.get(name, name) for name in (*columns.required, *person_columns(keys))}
    fields |= {} if split is None else {"split": split}

    def row_of(name: str, index: int) -> dict[str, str]:
        part = parts[name]
        item = part[index]
        row = {column: _name_of(part, key, _field(item, key), key == label) for column, key in fields.items()}
        return {"file": f"{name}[{index}]"} | ({"split": name} if name else {}) | row

    def picture(row: int) -> Picture:
        item = parts[places[row][0]][places[row][1]]
        pixels, region = _to_image(_field(item, image)), None if mask is None else _field(item, mask)
        if region is not None and not isinstance(region, Image.Image):
            region = np.asarray(region).squeeze()
        return Picture(pixels, None if region is None else mask_region(region, pixels.size))

    rows = labelled_rows(pd.DataFrame([row_of(*place) for place in places], dtype=str), columns, type(dataset).__name__)
    # As for torch's own workers, a data set must bear being forked. It need not be thread-safe.
    in_workers = sys.platform == "linux" and getattr(_field(first, image), "is_cpu", True)
    return assemble(replace(rows, picture=picture, in_workers=in_workers), skip_bad_rows=skip_bad_rows)


def _named(keys: Key | Sequence[Key], role: str) -> dict[str, Key]:
    """A column name for each key or position."""
    if isinstance(keys, int) and role == "label":
        return {role: keys}
    return {
        key if isinstance(key, str) else f"{role}_{key}": key for key in ([keys] if isinstance(keys, Key) else keys)
    }


def _field(item: Any, key: str | int) -> Any:
    try:
        return item[key]
    except (KeyError, IndexError, TypeError) as error:
        present = list(item) if isinstance(item, Mapping) else f"positions 0 to {len(item) - 1}"
        raise UserError(f"The data set's items have no {key!r}. They have {present}.") from error


def _name_of(dataset: Any, key: Key, value: Any, is_label: bool) -> str:
    feature = getattr(dataset, "features", {}).get(key)
    names = getattr(getattr(feature, "feature", feature), "names", None)
    value = value.tolist() if hasattr(value, "tolist") else value
    is_multi_hot = isinstance(value, list) and not names and len(value) > 1 and set(value) <= {0, 1}
    names = names or (getattr(dataset, "classes", None) if is_label else None)

    def name(value: Any) -> str:
        if names and isinstance(value, int):
            return str(names[value]) if value >= 0 else ""
        return "" if pd.isna(value) else str(value)

    if is_multi_hot:
        return json.dumps([name(index) for index, present in enumerate(value) if present])
    if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], str) and feature is None:
        return name(value[0])  # as a single logit's targets are shaped
    return json.dumps(list(map(name, value))) if isinstance(value, list) else name(value)


def _to_image(pixels: Any) -> Image.Image:
    if isinstance(pixels, Image.Image):
        return open_image(pixels)
    is_bytes = pixels.dtype in (torch.uint8, np.uint8)
    if pixels.dtype in (torch.uint16, np.uint16) and pixels.squeeze().ndim == 2:
        return open_image(Image.fromarray(np.asarray(pixels.squeeze())))
    if not is_bytes and not 0 <= pixels.min() <= pixels.max() <= 1:
        raise UserError("its pixels are neither uint8 nor from 0 to 1. Remove the data set's normalisation")
    return open_image(to_pil_image(pixels))
