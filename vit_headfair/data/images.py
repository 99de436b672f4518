"""Finds image files, and reads them as a viewer shows them."""

import os
import threading
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from efa_diffusers._shared.errors import UserError

SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".jp2", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".tga", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
}
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError)
MAX_PIXELS = 500_000_000
MAX_KEPT_PIXELS = 64_000_000
"""A larger image is halved until it fits, and a JPEG while it is decoded."""
SHRUNK_BY = "headfair_shrunk_by"
LOSSY = "headfair_lossy"
"""Keys of `image.info`: the factor by which it was, and whether its file's format loses detail."""
_DEPTHS = (8, 10, 12, 14, 16, 20, 24, 31)
_PILLOW_LIMIT = threading.Lock()

pillow_heif.register_heif_opener()


class Found(NamedTuple):
    images: list[Path]
    others: list[Path]
    """Files that are not read. What systems hide in folders, such as `.DS_Store`, is not among them."""


def files_under(folder: Path) -> Found:
    """Follows linked folders, except one that leads back to a folder above it."""
    found = Found([], [])

    def fail(error: OSError) -> None:
        raise error

    for place, folders, files in folder.walk(on_error=fail, follow_symlinks=True):
        above = {each.resolve() for each in (place, *place.parents) if each.is_relative_to(folder)}
        folders[:] = [name for name in folders if name[0] != "." and (place / name).resolve() not in above]
        for name in files:
            is_image = Path(name).suffix.lower() in SUFFIXES
            if name[0] != "." or (is_image and not name.startswith("._")):
                (found.images if is_image and name[0] != "." else found.others).append(place / name)
    return Found(sorted(found.images), sorted(found.others))


def open_image(source: str | os.PathLike[str] | IO[bytes] | Image.Image) -> Image.Image:
    """Upright 8-bit RGB, as every command sees it. Deep greys are scaled, not clipped, and transparency is white.

    Args:
        source: A path, an open binary file, or a PIL image that has not been converted yet.
    """
    image = open_upright(source)
    if image.mode == "F" or image.mode.startswith("I"):
        scaled = Image.fromarray(_as_bytes(np.asarray(image)))
        scaled.info, image = {SHRUNK_BY: image.info.get(SHRUNK_BY, 1)}, scaled
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        white.info = {SHRUNK_BY: image.info.get(SHRUNK_BY, 1)}
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def open_upright(source: str | os.PathLike[str] | IO[bytes] | Image.Image) -> Image.Image:
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(_loaded(source))
    with _opened(source) as file:
        image = _loaded(file)
        ImageOps.exif_transpose(image, in_place=True)
        return image


def _opened(source: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    # Pillow's own limit is global, and lower than what phones now take.
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(source)
            if image.width * image.height > MAX_PIXELS:
                image.close()
                raise UserError(f"it has {image.width} × {image.height} pixels, and the limit is {MAX_PIXELS:,}")
            if image.format == "TIFF" and image.width * image.height > MAX_KEPT_PIXELS:
                image.load()  # which checks the limit again
            return image
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _loaded(image: Image.Image) -> Image.Image:
    (width, height), factor = image.size, 1
    while width * height > MAX_KEPT_PIXELS * factor**2:
        factor *= 2
    size = (-(-width // factor), -(-height // factor))
    is_deep_colour = image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", ""))
    if factor > 1:
        image.draft(None, (width // factor, height // factor))
    image.load()
    if is_deep_colour and 0 < np.asarray(image)[..., :3].max() < 64:  # Pillow keeps only their high bytes
        raise UserError("it has 16-bit colour, of which only the low bits are used. Save it as greyscale or in 8 bits")
    if image.format in ("JPEG", "MPO", "WEBP", "AVIF", "HEIF", "GIF") or "jfif" in image.info:
        image.info[LOSSY] = True
    if factor > 1:
        image = image if image.size == size else image.resize(size, Image.Resampling.BOX)
        image.info[SHRUNK_BY] = factor
    return image


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """Files seldom say how many bits the sensor had, so this takes the fewest that hold the brightest pixel."""
    low, high = float(values.min()), float(values.max())
    if not (-0.05 * max(high, 1) <= low <= high < 2 ** _DEPTHS[-1]):
        raise UserError(f"its values run from {low:g} to {high:g}, so it has no one appearance. Apply a window first")
    if values.dtype.kind == "f" and high < 2:
        return (values.clip(0, 1) * 255).round().astype(np.uint8)
    bits = next(bits for bits in _DEPTHS if high < 2**bits)
    return (values.clip(0) // 2 ** (bits - 8)).astype(np.uint8)
