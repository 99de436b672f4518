"""Keys that change whenever a result would."""

import hashlib
import json
from typing import Any

from accelerate.utils import align_module_device
from torch import Tensor, nn


def _content(value: Any) -> str:
    if isinstance(value, Tensor):
        value = value.detach().float().cpu().numpy()
    return hashlib.sha256(value.tobytes()).hexdigest() if hasattr(value, "tobytes") else str(value)  # arrays and images


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_content).encode()).hexdigest()[:16]


def weights_key(model: nn.Module, sample: int | None = None) -> str:
    """A hash of every parameter, or of the first `sample` numbers of each."""
    digest = hashlib.sha256()
    for module in model.modules():
        with align_module_device(module):
            for parameter in module.parameters(recurse=False):
                digest.update(parameter.detach().flatten()[:sample].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
