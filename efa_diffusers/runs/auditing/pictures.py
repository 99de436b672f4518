"""Finds a folder's images, and reads each with what its generator said of it."""

import functools
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from PIL import Image, ImageOps

from ..._shared.errors import UserError
from ..._shared.keys import key_of
from ..._shared.outputs import digest
from ..._shared.tables import column_key, fold, read_table
from ...attributes import Axis
from ...planning.carrying import sources_in
from ...planning.records import Person
from ..manifest import MANIFEST
from .prompts import prompt_in

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".tif", ".tiff")
_LONGEST_SIDE = 1024
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Picture:
    image: Image.Image
    prompt: str
    steered: tuple[Person, ...]
    """Those for whom EFA drew values, with boxes in this image's pixels."""


class Folder:
    """The images in a folder and below it, by their relative names. Hidden ones and those in `skipped` do not count."""

    def __init__(self, path: Path, axes: Sequence[Axis], skipped: Path) -> None:
        if not path.is_dir():
            raise UserError(f"{path} is not a folder.")
        self.path, self._axes = path, axes
        self.names: list[str] = []
        self._manifest = functools.lru_cache(2)(self._read_manifest)
        self._manifest_key = functools.cache(self._digest_manifest)
        for place, folders, files in path.walk(on_error=_raise):
            folders[:] = sorted(f for f in folders if f[0] != "." and (place / f).resolve() != skipped.resolve())
            images = (file for file in sorted(files) if file[0] != "." and file.lower().endswith(SUFFIXES))
            self.names += [(place / file).relative_to(path).as_posix() for file in images]
        if not self.names:
            raise UserError(f"{path} holds no images ({', '.join(SUFFIXES)}).")

    def key(self, names: Sequence[str]) -> str:
        """Changes when one of these files, or a manifest beside them, does."""
        stamps = []
        for name in names:
            with suppress(OSError):  # such as a link to nothing
                status = (self.path / name).stat()
                stamps.append((status.st_size, status.st_mtime_ns))
        folders = dict.fromkeys(subfolder(name) for name in names)
        return key_of(names, stamps, list(map(self._manifest_key, folders)))

    def read(self, name: str) -> Picture | None:
        """None if the file cannot be read as an image."""
        try:
            with Image.open(self.path / name) as file:
                file.load()  # a PNG's notes may follow its pixels
                prompt, (source,), image = prompt_in(file), sources_in(file), _upright(file)
                left_alone = file.info.get("drawn") == "{}"
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            return None
        if source:
            scale = image.width / source.width
            steered = [Person(one.drawn, box=one.box and _scaled(one.box, scale)) for one in source.record.people]
        elif left_alone:
            steered = []
        else:
            listed_prompt, drawn = self._manifest(subfolder(name)).get(PurePosixPath(name).stem, ("", {}))
            prompt, steered = prompt or listed_prompt, [Person(drawn)] if drawn else []
        return Picture(image=image, prompt=prompt, steered=tuple(steered))

    def _digest_manifest(self, folder: str) -> str | None:
        return digest(file) if (file := self.path / folder / MANIFEST).is_file() else None

    def _read_manifest(self, folder: str) -> dict[str, tuple[str, dict[str, str]]]:
        """Each file's prompt and drawn values, by its stem: a converted image has lost its notes and its suffix."""
        if not (file := self.path / folder / MANIFEST).is_file():
            return {}
        try:
            table = read_table(file, ["file", "prompt"])
        except UserError as error:
            log.warning(f"EFA: {error} The images are audited without it.")
            return {}
        columns = {axis.name: column_key(axis.name) for axis in self._axes if column_key(axis.name) in table}
        return {
            row["file"].rpartition(".")[0]: (
                " ".join(row["prompt"].split()),
                {axis: fold(row[column]) for axis, column in columns.items() if row[column]},
            )
            for row in table[["file", "prompt", *columns.values()]].to_dict("records")
        }


def subfolder(name: str) -> str:
    return name.rpartition("/")[0]


def _raise(error: OSError) -> None:
    raise error


def _scaled(box: tuple[int, int, int, int], scale: float) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(side * scale) for side in box)
    return left, top, right, bottom


def _upright(file: Image.Image) -> Image.Image:
    """As a viewer shows it: turned, in eight bits, and on white where it is transparent."""
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):
        image = image.point(lambda value: value / 256)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image
