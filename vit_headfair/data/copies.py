"""Recognises a photograph under another name, and after resizing or recompression."""

import hashlib
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops, ImageStat
from scipy.fft import dctn

from .images import LOSSY

SKETCH_BYTES = 64
"""The signs of the 128 coarsest cosine coefficients, then 4 × 4 colours. Zero for an image too plain to recognise."""
_SIGN_BYTES = 16
_MAX_SIGNS_CHANGED = 22
_MAX_COLOUR_CHANGE = 9
_MIN_TEXTURE = 0.5
_MAX_GREY_ERROR, _MAX_GREY_CHANGE = 3.0, 14
_MAX_LOCAL_CHANGE, _MAX_LOSSLESS_CHANGE = 40, 3
_NEIGHBOURS = 8
_COARSEST = np.argsort(np.hypot(*np.indices((32, 32))), axis=None, kind="stable")[1:129]
# The coarsest signs are alike in all faces, so each band of 16 takes some of every scale.
_COEFFICIENTS = _COARSEST.reshape(16, 8).T.ravel()


def fingerprint(image: Image.Image) -> str:
    """Equal for the same pixels, in any file."""
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:16]


def sketch(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """The sketch, which finds likely copies, and 16 × 16 greys, which confirm them."""
    small = image.resize((32, 32), Image.Resampling.BILINEAR)
    grey = small.convert("F")
    coefficients = dctn(np.asarray(grey), norm="ortho").ravel()[_COEFFICIENTS]
    colours = np.asarray(small.reduce(8)).ravel()
    has_texture = np.median(np.abs(coefficients)) > _MIN_TEXTURE
    summary = np.concatenate([np.packbits(coefficients > 0), colours]) * has_texture
    return summary, np.asarray(grey.resize((16, 16), Image.Resampling.BILINEAR)).round().astype(np.uint8).ravel()


def colours_of(sketches: np.ndarray) -> np.ndarray:
    """`[rows, 16, 3]`."""
    return sketches[:, _SIGN_BYTES:].reshape(len(sketches), -1, 3)


def similar_pairs(sketches: np.ndarray) -> np.ndarray:
    """`[pairs, 2]` rows whose sketches agree.

    Copies share at least one band of 16 signs, and their brightness. Sorting by both brings them side by side, so the
    work grows with the number of rows and not with its square.
    """
    rows = np.flatnonzero(sketches.any(1))
    signs, colours = np.ascontiguousarray(sketches[rows, :_SIGN_BYTES]), sketches[rows, _SIGN_BYTES:]
    brightness, found = colours.sum(1, dtype=np.int64), [np.empty((0, 2), int)]
    for band in signs.view(np.uint16).T:
        order = np.argsort(band.astype(np.int64) << 16 | brightness)
        words = signs.view(np.uint64)[order]
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(words[step:] ^ words[:-step]).sum(1) <= _MAX_SIGNS_CHANGED)
            found.append(np.sort(np.stack([order[near], order[near + step]], 1)))
    pairs = np.unique(np.concatenate(found), axis=0)
    change = np.abs(colours[pairs[:, 0]].astype(np.int16) - colours[pairs[:, 1]]).max(1, initial=0)
    return rows[pairs[change <= _MAX_COLOUR_CHANGE]]


def originals(
    fingerprints: np.ndarray, sketches: np.ndarray, greys: np.ndarray, confirm: Callable[[int, int], bool]
) -> np.ndarray:
    """For each row, the first row that shows the same photograph. `confirm` has the last word on a likely pair."""
    _, first, inverse = np.unique(fingerprints, return_index=True, return_inverse=True)
    original = np.arange(len(first))
    for one, other in similar_pairs(sketches[first]).tolist():
        # Each is compared with an original, so that frames which drift slowly do not chain into one photograph.
        one = original[one]
        change = greys[first[one]].astype(float) - greys[first[other]]
        is_alike = np.sqrt(np.mean(change**2)) <= _MAX_GREY_ERROR and np.abs(change).max() <= _MAX_GREY_CHANGE
        if original[other] == other and is_alike and confirm(first[one], first[other]):
            original[other] = one
    return first[original][inverse]


def are_copies(one: Image.Image, other: Image.Image, *, labelled_alike: bool) -> bool:
    """A close look at a likely pair, for the differences that neither resizing nor compression explains."""
    if one.size == other.size and not (one.info.get(LOSSY) or other.info.get(LOSSY)):
        noise = np.mean(ImageStat.Stat(ImageChops.difference(one, other)).mean)
        if noise > _MAX_LOSSLESS_CHANGE:  # two exposures of a still scene
            return False
    if labelled_alike:
        return True
    # What sets their labels apart may be as small as a lesion.
    size = (min(one.width, other.width, 256) // 2 or 1, min(one.height, other.height, 256) // 2 or 1)
    first, second = (np.asarray(image.convert("L").resize(size), int) for image in (one, other))
    return bool(np.abs(first - second).max() <= _MAX_LOCAL_CHANGE)
