"""What makes long jobs resumable: keys that change whenever a result would, and batches shared among processes."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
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
from ..steering.tries import FLOW_TRIES, GROUP_TRIES, TRIES

Record = tuple[dict[str, Tensor], Any]
"""Tensors, and whatever else JSON can hold."""


_NOT_DECISIVE = re.compile(r"training|gradient_checkpointing|use_slicing|name_or_path|_(?!.*adapter).*")
"""Private attributes are a module's own notes, which its first call changes. peft's say which LoRAs are active."""


def _switches(thing: Any) -> dict[str, Any]:
    """Its class and plain attributes, where such things as FreeU, tiling and the active LoRAs are kept."""

    def is_plain(value: Any) -> bool:
        if type(value) in (dict, list, tuple):
            return all(map(is_plain, value.items() if isinstance(value, dict) else value))
        return isinstance(value, bool | int | float | str)

    plain = {
        name: value for name, value in vars(thing).items() if not _NOT_DECISIVE.fullmatch(name) and is_plain(value)
    }
    return {"class": type(thing).__name__, **{name: repr(value) for name, value in plain.items()}}


def _public(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if not name.startswith("_")}


def pipeline_key(pipe: Any) -> str:
    """Changes with the pipeline's weights and with any switch that has been set on its parts."""
    parts: dict[str, Any] = {}
    for name, part in pipe.components.items():
        if isinstance(part, nn.Module):
            processors = [module.processor for module in part.modules() if hasattr(module, "processor")]
            switches = [_switches(each) for each in (*part.modules(), *processors)]
            parts[name] = weights_key(part, 64), switches, getattr(part, "dtype", None)
        if isinstance(config := getattr(part, "config", None), Mapping):
            parts[f"{name} config"] = type(part).__name__, _public(config)
    tokens = [sorted(tokenizer.added_tokens_encoder) for tokenizer in host_of(pipe).tokenizers]
    options = {name: value for name, value in _public(pipe.config).items() if name not in pipe.components}
    return key_of(pipe.stock_class.__name__, parts, tokens, options, getattr(pipe, "pag_applied_layers", None))


def setup_key(pipe: Any, *, checked: bool) -> str:
    """Of what `load_efa` loaded. The judge and the segmenter count only where images are `checked`."""
    setup = pipe.efa_setup
    repainting = checked and (setup.perception_for(pipe).key, TRIES, FLOW_TRIES, GROUP_TRIES)
    return key_of(setup.axes, setup.adapter and setup.adapter.key(), repainting)


def write_record(path: Path, record: Record) -> None:
    tensors, notes = record
    write_tensors(path, tensors, {"notes": json.dumps(notes)})


def read_record(path: Path, names: Sequence[str] | None = None) -> Record:
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in (file.keys() if names is None else names)}
        return tensors, json.loads(file.metadata()["notes"])


@torch.no_grad()
def share_out[T](jobs: Sequence[T], is_done: Callable[[T], bool], do: Callable[[T], None], description: str) -> None:
    """Do the jobs that are not done yet. All are done, for every process, when this returns."""
    processes = join_processes()
    mine = jobs[processes.process_index :: processes.num_processes]
    missing = [job for job in mine if not is_done(job)]
    hidden = not (missing and processes.is_main_process)
    for job in progress(
        missing, description, len(mine), initial=len(mine) - len(missing), unit="batch", disable=hidden
    ):
        do(job)
    processes.wait_for_everyone()


def make_missing(paths: Sequence[Path], make: Callable[[int], Record], description: str) -> None:
    """Write `make(index)` to each path that does not exist yet."""
    share_out(range(len(paths)), lambda i: paths[i].exists(), lambda i: write_record(paths[i], make(i)), description)
