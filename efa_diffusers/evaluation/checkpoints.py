"""The metric networks' weights, which are published only as pickles. Nothing in such a file is ever run."""

import pickle
from collections import OrderedDict
from io import BufferedReader
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from torch import Tensor
from torch.hub import download_url_to_file, get_dir

_STAND_INS = {
    "collections.OrderedDict": OrderedDict,
    "torch.FloatStorage": torch.float32,
    "torch.LongStorage": torch.int64,
    "torch._utils._rebuild_tensor_v2": lambda storage, offset, size, stride, *_: storage.as_strided(
        size, stride, offset
    ),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


def download_checkpoint(url: str) -> Path:
    """Into the folder where torch keeps its own downloads, unless it is there already."""
    path = Path(get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        download_url_to_file(url, str(path))
    return path


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        if is_zipfile(path):
            return torch.load(path, map_location="cpu", weights_only=True)
        with path.open("rb") as file:
            return _read_before_torch_1_6(file)
    except (pickle.UnpicklingError, EOFError, TypeError, ValueError) as error:
        raise OSError(f"{path} is damaged, or holds more than weights") from error


def _read_before_torch_1_6(file: BufferedReader) -> dict[str, Tensor]:
    """torch's safe loader refuses this format: five pickles, and then each storage's length and bytes."""
    storages: dict[str, Tensor] = {}

    class TensorsOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (stand_in := _STAND_INS.get(f"{module}.{name}")) is None:
                raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
            return stand_in

        def persistent_load(self, saved: Any) -> Tensor:
            _, dtype, key, _device, length, *_ = saved
            return storages.setdefault(key, torch.empty(length, dtype=dtype))

    _magic, _version, _system, weights, keys = (TensorsOnly(file).load() for _ in range(5))
    for key in keys:
        file.read(8)
        if file.readinto(storages[key].numpy().data) != storages[key].nbytes:
            raise EOFError
    return dict(weights)
