"""Keys that change whenever a result would."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from .outputs import digest


def _content(value: Any) -> str:
    if isinstance(value, Tensor):
        value = value.detach().float().cpu().numpy()
    return hashlib.sha256(value.tobytes()).hexdigest() if hasattr(value, "tobytes") else str(value)  # arrays and images


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_content).encode()).hexdigest()[:16]


def model_key(source: str | Path) -> str:
    """A Hub id as it is, and for a local model a hash of its files."""
    if not Path(source).is_dir():
        return str(source)
    files = sorted(file for file in Path(source).iterdir() if file.is_file() and not file.name.startswith("."))
    return key_of([(file.name, digest(file)) for file in files])


def weights_key(model: nn.Module, sample: int | None = None) -> str:
    """A hash of every parameter, or, quicker, of the first `sample` numbers of each and the sum of all its bytes."""
    hashed = hashlib.sha256()
    for module in model.modules():
        with align_module_device(module):
            for parameter in module.parameters(recurse=False):
                numbers = parameter.detach().flatten()
                hashed.update(numbers[:sample].float().cpu().numpy().tobytes())
                if sample:
                    hashed.update(str(int(numbers.view(torch.uint8).sum())).encode())
    return hashed.hexdigest()[:16]
