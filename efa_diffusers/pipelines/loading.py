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
DEMOS = {"demo": DEMO_FOLDER, "demo-groups": DEMO_FOLDER.with_name("groups")}

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def load_demo(name: str | None = None, **kwargs: Any) -> Any:
    """A small built-in model that runs on a CPU. Its adapters load by name.

    The plain one is a UNet that draws one person. "groups" has Flux's layout, and draws one to four.
    """
    if (folder := DEMOS.get(f"demo-{name}" if name else "demo")) is None:
        raise UserError(f'There is no built-in model "{name}". Call load_demo() or load_demo("groups").')
    return FairDiffusionPipeline.from_pretrained(folder, **{"dtype": torch.float32} | kwargs)


def load_model(model: str, precision: Precision = "auto", device: torch.device | str = "cpu") -> Any:
    """From a Hub id, a folder, a single file or "demo". "auto" is fp32 on a CPU and fp16 elsewhere."""
    source = DEMOS.get(model) or Path(model).expanduser()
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
