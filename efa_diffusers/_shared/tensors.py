"""Writes safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from .files import atomic_file


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Not `save_file`, which reports a full disk as its own kind of error and lets only the owner read the file."""
    with atomic_file(path) as draft:
        draft.write_bytes(save({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, metadata))
