"""Reads and writes safetensors files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from .errors import UserError
from .files import atomic_file


@contextmanager
def whole_weights(source: object) -> Iterator[None]:
    """Name `source` if a safetensors file that the block opens is damaged."""
    try:
        yield
    except SafetensorError as error:
        raise UserError(f"{source} is truncated or is not a safetensors file ({error}).") from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    with whole_weights(path):
        return load_file(path)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Not `save_file`, which reports a full disk as its own kind of error and lets only the owner read the file."""
    with atomic_file(path) as draft:
        draft.write_bytes(save({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, metadata))
