"""What makes long jobs resumable: keys that change whenever a result would, and batches shared among processes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import align_module_device
from safetensors import safe_open
from torch import Tensor, nn
from tqdm.auto import tqdm

from ._shared.processes import join_processes
from ._shared.tensors import write_tensors

Record = tuple[dict[str, Tensor], Any]
"""Tensors, and whatever else JSON can hold."""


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


def pipeline_key(pipe: Any) -> str:
    models = {name: weights_key(part, 64) for name, part in pipe.components.items() if isinstance(part, nn.Module)}
    scheduler = {name: value for name, value in pipe.scheduler.config.items() if not name.startswith("_")}
    lora_weights = [module.scaling for module in pipe.unet.modules() if hasattr(module, "lora_A")]
    return key_of(models, type(pipe.scheduler).__name__, scheduler, pipe.unet.dtype, lora_weights)


def in_batches[T](items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def write_record(path: Path, record: Record) -> None:
    tensors, notes = record
    write_tensors(path, tensors, {"notes": json.dumps(notes)})


def read_record(path: Path, names: Sequence[str] | None = None) -> Record:
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in (file.keys() if names is None else names)}
        return tensors, json.loads(file.metadata()["notes"])


@torch.no_grad()
def make_missing(paths: Sequence[Path], make: Callable[[int], Record], description: str) -> None:
    """Write `make(index)` to each path that does not exist yet. All exist, for every process, when this returns."""
    processes = join_processes()
    mine = range(processes.process_index, len(paths), processes.num_processes)
    missing = [index for index in mine if not paths[index].exists()]
    hidden = not (missing and processes.is_main_process)
    for index in tqdm(missing, description, len(mine), initial=len(mine) - len(missing), unit="batch", disable=hidden):
        write_record(paths[index], make(index))
    processes.wait_for_everyone()
