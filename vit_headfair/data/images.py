"""Reads photographs and regions as upright PIL images."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from efa_diffusers._shared.errors import UserError

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".pgm", ".ppm"}
BOX_COLUMNS = ("x1", "y1", "x2", "y2")
# Eye, nose and mouth points span about 40% of a face.
_FACE_OVER_LANDMARKS = 2.4
_MAX_COORDINATE = 100_000
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def images_under(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and not path.is_dir())
    return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))


def open_upright(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image)


def as_rgb(image: Image.Image) -> Image.Image:
    """What a viewer shows: 16-bit greys are scaled instead of clipped, and transparent pixels are white."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def fingerprint(image: Image.Image) -> str:
    """Recognises an image under any name, in any table."""
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:16]


def mask_region(mask: Image.Image | np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Masks come as 0 and 1, as class indices, or as 0 and 255 with compression noise."""
    if isinstance(mask, Image.Image):
        mask = _mask_values(mask)
    if mask.ndim != 2 or abs(mask.shape[1] * size[1] / (mask.shape[0] * size[0]) - 1) > 0.02:
        raise UserError(f"its mask has the shape {mask.shape}, but the image is {size[1]} high and {size[0]} wide")
    inside = mask > (127 if mask.max() > 127 else 0.5)
    return Image.fromarray(inside).convert("L").resize(size, Image.Resampling.NEAREST)


def _mask_values(mask: Image.Image) -> np.ndarray:
    """A cut-out keeps its shape in the alpha band; an opaque mask keeps it in any of its colours."""
    if "A" in mask.getbands() and (alpha := np.asarray(mask.getchannel("A"))).min() < 255:
        return alpha
    return np.asarray(mask) if len(mask.getbands()) == 1 else np.asarray(mask.convert("RGB")).max(2)


def _coordinate(row: Mapping[str, str], column: str) -> float:
    text = row.get(column, "")
    with suppress(ValueError):
        if abs(value := float(text)) < _MAX_COORDINATE:
            return value
    raise UserError(f"its {column} is {text!r}, which is not a number of pixels such as 20 or 20.5")


def drawn_region(row: Mapping[str, str], size: tuple[int, int]) -> Image.Image | None:
    """The row's box, or else an ellipse around its `NAME_x`, `NAME_y` landmarks. Both are in upright pixels."""
    has_box = any(row.get(name) for name in BOX_COLUMNS)
    points = [(x, f"{x[:-1]}y") for x in row if x.endswith("_x") and row[x] and f"{x[:-1]}y" in row]
    if not has_box and len(points) < 3:
        return None
    region = Image.new("L", size)
    if has_box:
        left, top, right, bottom = (_coordinate(row, name) for name in BOX_COLUMNS)
        if not (right - left > 1 and bottom - top > 1):
            raise UserError("its box must be x1,y1,x2,y2: the top left and bottom right corners, in pixels")
        ImageDraw.Draw(region).rectangle((left, top, right - 1, bottom - 1), fill=255)
    else:
        xy = np.array([[_coordinate(row, name) for name in point] for point in points])
        centre, extent = (xy.max(0) + xy.min(0)) / 2, np.ptp(xy, axis=0)
        # Dense sets already trace the jaw.
        radius = extent / 2 * (_FACE_OVER_LANDMARKS if len(points) <= 10 else 1.2)
        ImageDraw.Draw(region).ellipse((*(centre - radius), *(centre + radius)), fill=255)
    if region.getbbox() is None:
        raise UserError("its region lies outside the image")
    return region
