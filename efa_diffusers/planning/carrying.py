"""Lets an image carry its record, so that a second pass over it can keep its people."""

import copy
import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from .._shared.errors import UserError
from .records import EFARecord, saved_record

KEY = "efa"
"""In `image.info`, and of the text chunk in a PNG."""
_REMEMBERED = 4096
_NOTES_OF_ARRAYS: dict[bytes, str] = {}
_REMEMBERING = threading.Lock()


@dataclass(frozen=True)
class Source:
    """An image of ours that a call starts from."""

    record: EFARecord
    width: int
    """In the pixels of the record's boxes."""


class RecordedImage(Image.Image):
    """Pillow keeps `info` through resizing and cropping, but does not save it."""

    def _new(self, im: Any) -> Image.Image:
        return _recorded(super()._new(im))

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        notes = copy.deepcopy(params.get("pnginfo")) or PngInfo()
        if KEY in self.info:
            notes.add_text(KEY, self.info[KEY])
        super().save(fp, format, **params | {"pnginfo": notes})


def _recorded(image: Image.Image) -> Image.Image:
    image.__class__ = RecordedImage
    return image


def attach(images: Any, records: Sequence[EFARecord], width: int) -> None:
    """Arrays and latents have nowhere to keep a note, so the latest are remembered by their contents."""
    for image, record in zip(images, records, strict=False):
        if not record.people:
            continue
        fields = asdict(record) | {"width": width}
        del fields["reason"]  # it can quote the prompt, which should not travel with a picture unasked
        if isinstance(image, Image.Image):
            _recorded(image).info[KEY] = json.dumps(fields)
            continue
        digest = _digest(image)
        with _REMEMBERING:
            _NOTES_OF_ARRAYS[digest] = json.dumps(fields)
            if len(_NOTES_OF_ARRAYS) > _REMEMBERED:
                del _NOTES_OF_ARRAYS[next(iter(_NOTES_OF_ARRAYS))]


def sources_in(images: Any) -> list[Source | None]:
    """For each image of a call's `image` argument; None for one that is not ours."""
    if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
        return [source for image in images for source in sources_in(image)]
    if isinstance(images, Image.Image):
        return [_read(images.info.get(KEY))]
    return [_read(_NOTES_OF_ARRAYS.get(_digest(images))) if isinstance(images, torch.Tensor | np.ndarray) else None]


def record_in(image: Image.Image) -> EFARecord | None:
    """The record that an image carries, without its reason."""
    source = _read(image.info.get(KEY))
    return source.record if source else None


def _read(note: Any) -> Source | None:
    try:
        fields = json.loads(note)
        record = saved_record(fields | {"reason": "read from the image"})
        return Source(record, max(1, int(fields["width"]))) if record and record.people else None
    except KeyError, TypeError, ValueError, UserError:
        return None  # any program may have written a chunk of this name


def _digest(array: torch.Tensor | np.ndarray) -> bytes:
    values = array.detach().float().cpu().numpy() if isinstance(array, torch.Tensor) else array.astype(np.float32)
    return hashlib.sha256(values.tobytes()).digest()
