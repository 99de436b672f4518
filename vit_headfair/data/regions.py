"""Turns a row's mask, box or landmarks into a region of its image."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw

from efa_diffusers._shared.errors import UserError

from .images import SHRUNK_BY

BOX_COLUMNS = ("x1", "y1", "x2", "y2")
# Eye, nose and mouth points span about 40% of a face.
_FACE_OVER_LANDMARKS = 2.4
_MAX_COORDINATE = 100_000


def is_region_column(column: str) -> bool:
    return column in ("mask", *BOX_COLUMNS) or column.endswith(("_x", "_y"))


def mask_region(mask: Image.Image | np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Masks come as shares, as class indices with or without a border of 255, or as 0 and 255 with soft edges."""
    if isinstance(mask, Image.Image):
        mask = _mask_values(mask)
    if mask.ndim != 2 or abs(mask.shape[1] * size[1] / (mask.shape[0] * size[0]) - 1) > 0.02:
        raise UserError(f"its mask has the shape {mask.shape}, but the image is {size[1]} high and {size[0]} wide")
    is_soft = ((mask >= 240) & (mask < 255)).any() and ((mask > 0) & (mask < 16)).any()
    inside = mask > (127 if is_soft else 0.5)
    return Image.fromarray(inside).convert("L").resize(size, Image.Resampling.NEAREST)


def _mask_values(mask: Image.Image) -> np.ndarray:
    """A cut-out keeps its shape in the alpha band; an opaque mask keeps it in any of its colours."""
    if "A" in mask.getbands() and (alpha := np.asarray(mask.getchannel("A"))).min() < 255:
        return alpha
    if mask.mode == "P":  # the background is black if anything is, and else the first colour
        lit = np.asarray(mask.convert("RGB")).any(2)
        return lit if lit.any() and not lit.all() else np.asarray(mask) > 0
    return np.asarray(mask) if len(mask.getbands()) == 1 else np.asarray(mask.convert("RGB")).max(2)


def _coordinate(row: Mapping[str, str], column: str) -> float:
    text = row.get(column, "")
    with suppress(ValueError):
        if abs(value := float(text)) < _MAX_COORDINATE:
            return value
    raise UserError(f"its {column} is {text!r}, which is not a number of pixels such as 20 or 20.5")


def drawn_region(row: Mapping[str, str], image: Image.Image) -> Image.Image | None:
    """The row's box, or else an ellipse around its `NAME_x`, `NAME_y` landmarks. Both are in upright pixels."""
    has_box = any(row.get(name) for name in BOX_COLUMNS)
    points = [(x, f"{x[:-1]}y") for x in row if x.endswith("_x") and row[x] and f"{x[:-1]}y" in row]
    if not has_box and len(points) < 3:
        return None
    region, factor = Image.new("L", image.size), image.info.get(SHRUNK_BY, 1)
    if has_box:
        left, top, right, bottom = (_coordinate(row, name) for name in BOX_COLUMNS)
        if not (right - left > 1 and bottom - top > 1):
            raise UserError("its box must be x1,y1,x2,y2: the top left and bottom right corners, in pixels")
        ImageDraw.Draw(region).rectangle([side / factor for side in (left, top, right - 1, bottom - 1)], fill=255)
    else:
        xy = np.array([[_coordinate(row, name) for name in point] for point in points]) / factor
        centre, extent = (xy.max(0) + xy.min(0)) / 2, np.ptp(xy, axis=0)
        # Dense sets already trace the jaw.
        radius = extent / 2 * (_FACE_OVER_LANDMARKS if len(points) <= 10 else 1.2)
        ImageDraw.Draw(region).ellipse((*(centre - radius), *(centre + radius)), fill=255)
    if region.getbbox() is None:
        raise UserError("its region lies outside the image")
    return region
