"""What makes long jobs resumable: keys that change whenever a result would, and batches shared among processes."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from .._shared.keys import key_of, weights_key
from .._shared.processes import join_processes
from .._shared.progress import progress
from .._shared.tensors import write_tensors
from ..hosts import host_of

Record = tuple[dict[str, Tensor], Any]
"""Tensors, and whatever else JSON can hold."""


def pipeline_key(pipe: Any) -> str:
    models = {name: weights_key(part, 64) for name, part in pipe.components.items() if isinstance(part, nn.Module)}
    scheduler = {name: value for name, value in pipe.scheduler.config.items() if not name.startswith("_")}
    denoiser = host_of(pipe).denoiser
    lora_weights = [module.scaling for module in denoiser.modules() if hasattr(module, "lora_A")]
    return key_of(models, type(pipe.scheduler).__name__, scheduler, denoiser.dtype, lora_weights)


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
    for index in progress(
        missing, description, len(mine), initial=len(mine) - len(missing), unit="batch", disable=hidden
    ):
        write_record(paths[index], make(index))
    processes.wait_for_everyone()
