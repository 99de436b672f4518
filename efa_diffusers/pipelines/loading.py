"""Loads the model that a command names."""

from pathlib import Path
from typing import Any

import torch

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from .._shared.tensors import whole_weights
from .classes import FairDiffusionPipeline
from .settings import Precision

DEMO_FOLDER = Path(__file__).parents[1] / "demo" / "builtin"

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def load_demo(**kwargs: Any) -> FairDiffusionPipeline:
    """The small built-in model, which draws 64×64 scenes on a CPU. Its adapters load by name."""
    return FairDiffusionPipeline.from_pretrained(DEMO_FOLDER, **{"dtype": torch.float32} | kwargs)


def load_model(model: str, precision: Precision = "auto", device: torch.device | str = "cpu") -> Any:
    """From a Hub id, a folder, a single file or "demo". "auto" is fp32 on a CPU and fp16 elsewhere."""
    source = DEMO_FOLDER if model == "demo" else Path(model).expanduser()
    dtype = _DTYPES[("fp32" if torch.device(device).type == "cpu" else "fp16") if precision == "auto" else precision]
    if not source.exists() and (source.is_absolute() or model.startswith(".") or model.count("/") != 1):
        raise UserError(f'There is no model at {model}. Give a folder, a single file, a Hub id (owner/name) or "demo".')
    load = FairDiffusionPipeline.from_single_file if source.is_file() else FairDiffusionPipeline.from_pretrained
    with hub_errors(model), whole_weights(f"A weights file of {model}"):
        pipe = load(source if source.exists() else model, dtype=dtype)
    for name, part in pipe.components.items():
        # diffusers only warns of the weights that a file lacks.
        if isinstance(part, torch.nn.Module) and any(parameter.is_meta for parameter in part.parameters()):
            raise UserError(f"The {name} weights of {model} are not the ones that its config describes.")
    pipe.set_progress_bar_config(disable=True)
    return pipe.to(device)
