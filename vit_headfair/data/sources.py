"""Builds `Examples` from files or from a torch or Hugging Face data set."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import column_key

from .assembly import MAX_ROWS, assemble, check_count, listed
from .examples import Examples, Picture
from .images import BOX_COLUMNS, as_rgb, drawn_region, mask_region, open_upright
from .layouts import read_listing

log = logging.getLogger(__name__)


def read_data(
    path: str | os.PathLike[str], *, label: str, group: str | Sequence[str], skip_bad_rows: bool = False
) -> Examples:
    """Read a table, class folders, FairFace, UTKFace, CelebA, GeoDE or PPB.

    A row with an unreadable image, a bad region or no label is an error, unless `skip_bad_rows`.
    """
    columns = [column_key(name) for name in _columns(label, group)]
    listing = read_listing(Path(path), columns)
    if listing.malformed:
        log.warning(listed("Left out, because the name or folder gives no label", listing.malformed))
    table, root = listing.table, listing.root.absolute()
    cells = {name: table[name].array for name in table if name in ("file", "mask") or _is_coordinate(name)}

    def picture(row: int) -> Picture:
        values = {name: column[row] for name, column in cells.items()}
        image = as_rgb(open_upright(root / values["file"]))
        if mask := values.get("mask"):
            return Picture(image, mask_region(open_upright(root / mask.replace("\\", "/")), image.size))
        return Picture(image, drawn_region(values, image.size))

    return assemble(table, columns, picture, _in_threads, skip_bad_rows)


def from_dataset(
    dataset: Any,
    *,
    image: str | int = "image",
    label: str | int = "label",
    group: str | int | Sequence[str | int] = "group",
    mask: str | int | None = None,
    split: str | int | None = None,
    skip_bad_rows: bool = False,
) -> Examples:
    """Read an indexable data set, or a mapping from split names to several, such as a `DatasetDict`.

    The arguments are an item's keys, or its positions if it is a tuple. Images are PIL images, or untransformed
    tensors (`[C, H, W]`) or arrays (`[H, W, C]`). `ClassLabel` features and torchvision's `classes` give the names.
    """
    parts = dict(dataset) if isinstance(dataset, Mapping) else {"": dataset}
    if not all(hasattr(part, "__len__") and hasattr(part, "__getitem__") for part in parts.values()):
        raise UserError("The data set must have a length and an index. Materialise a streaming one first.")
    check_count(sum(map(len, parts.values())), MAX_ROWS, "rows")
    places = [(name, index) for name, part in parts.items() for index in range(len(part))]
    keys = _columns(label, group)
    columns = [key if isinstance(key, str) else f"group_{key}" if key != label else "label" for key in keys]
    fields = dict(zip(columns, keys, strict=True)) | ({} if split is None else {"split": split})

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

    table = pd.DataFrame([row_of(*place) for place in places], dtype=str)
    return assemble(table, columns, picture, map, skip_bad_rows)  # users' data sets need not be thread-safe


def _columns(label: Any, group: Any) -> list[Any]:
    columns = [label, *([group] if isinstance(group, str | int) else group)]
    if len(columns) < 2 or len({column_key(str(name)) for name in columns}) < len(columns):
        raise UserError("Name one label column and at least one group column, all different.")
    return columns


def _is_coordinate(column: str) -> bool:
    return column in BOX_COLUMNS or column.endswith(("_x", "_y"))


def _in_threads(function: Callable[[int], Any], rows: Iterable[int]) -> list[Any]:
    with ThreadPoolExecutor(min(16, torch.get_num_threads())) as pool:
        return list(pool.map(function, rows))


def _field(item: Any, key: str | int) -> Any:
    try:
        return item[key]
    except (KeyError, IndexError, TypeError) as error:
        present = list(item) if isinstance(item, Mapping) else f"positions 0 to {len(item) - 1}"
        raise UserError(f"The data set's items have no {key!r}. They have {present}.") from error


def _name_of(dataset: Any, key: str | int, value: Any, is_label: bool) -> str:
    value = value.item() if hasattr(value, "item") else value
    names = getattr(getattr(dataset, "features", {}).get(key), "names", None)
    names = names or (getattr(dataset, "classes", None) if is_label else None)
    if names and isinstance(value, int):
        return str(names[value]) if value >= 0 else ""
    return "" if pd.isna(value) else str(value)


def _to_image(pixels: Any) -> Image.Image:
    if isinstance(pixels, Image.Image):
        return as_rgb(ImageOps.exif_transpose(pixels))
    is_bytes = pixels.dtype in (torch.uint8, np.uint8)
    if not is_bytes and not 0 <= pixels.min() <= pixels.max() <= 1:
        raise UserError("its pixels are neither uint8 nor from 0 to 1. Remove the data set's normalisation")
    return as_rgb(to_pil_image(pixels))
