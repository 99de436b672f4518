"""Loads the model that a command names."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.single_file_utils import SingleFileComponentError

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from .._shared.tensors import whole_weights
from .classes import HALF, FairDiffusionPipeline
from .settings import Precision

DEMO_FOLDER = Path(__file__).parents[1] / "demo" / "builtin"
DEMOS = {"demo": DEMO_FOLDER, "demo-groups": DEMO_FOLDER.with_name("groups")}

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_WORKING_BYTES = 4 * 2**30
"""For one image's activations, the judge and the segmenter."""
log = logging.getLogger(__name__)


def load_demo(name: str | None = None, **kwargs: Any) -> Any:
    """A small built-in model that runs on a CPU. Its adapters load by name.

    The plain one is a UNet that draws one person. "groups" has Flux's layout, and draws one to four.
    """
    if (model := f"demo-{name}" if name else "demo") not in DEMOS:
        raise UserError(f'There is no built-in model "{name}". Call load_demo() or load_demo("groups").')
    return FairDiffusionPipeline.from_pretrained(DEMOS[model], **{"dtype": torch.float32} | kwargs)


def load_model(model: str, precision: Precision = "auto", device: torch.device | str = "cpu") -> Any:
    """A fair pipeline, loaded as the commands load it.

    Args:
        model: A Hub id, a folder, a single file, "demo" or "demo-groups".
        precision: "auto" is fp32 on a CPU. Elsewhere it is fp16 for Stable Diffusion, SDXL and PixArt, and bf16 for
            the others.
        device: Where it runs. A model too large for its card is offloaded.
    """
    source, device = DEMOS[model] if model in DEMOS else Path(model).expanduser(), torch.device(device)
    dtype = (torch.float32 if device.type == "cpu" else HALF) if precision == "auto" else _DTYPES[precision]
    if not source.exists() and (source.is_absolute() or model.startswith(".") or model.count("/") != 1):
        raise UserError(f'There is no model at {model}. Give a folder, a single file, a Hub id (owner/name) or "demo".')
    load = FairDiffusionPipeline.from_single_file if source.is_file() else FairDiffusionPipeline.from_pretrained
    with hub_errors(model), whole_weights(f"A weights file of {model}"), _whole_pipeline(model):
        pipe = load(source if source.exists() else model, dtype=dtype)
    for name, part in pipe.components.items():
        # diffusers only warns of the weights that a file lacks.
        if isinstance(part, torch.nn.Module) and any(parameter.is_meta for parameter in part.parameters()):
            raise UserError(f"The {name} weights of {model} are not the ones that its config describes.")
    pipe.set_progress_bar_config(disable=True)
    return place(pipe, device, torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf)


@contextmanager
def _whole_pipeline(model: str) -> Iterator[None]:
    try:
        yield
    except SingleFileComponentError as error:
        raise UserError(
            f"{model} is not a whole pipeline. {str(error).splitlines()[0]} Give a folder or a Hub id instead."
        ) from error


def place(pipe: Any, device: torch.device, free_bytes: float) -> Any:
    """On the device if the weights leave room to work, and otherwise offloaded as little as will do."""
    models = [part for part in pipe.components.values() if isinstance(part, torch.nn.Module)]
    sizes = [sum(parameter.nbytes for parameter in model.parameters()) for model in models]
    room = max(free_bytes - _WORKING_BYTES, free_bytes / 2)
    if sum(sizes) <= room:
        return pipe.to(device)
    by_model = max(sizes) <= room
    log.warning(
        f"The model's {sum(sizes) / 2**30:.1f} GiB of weights leave too little of the {free_bytes / 2**30:.1f} GiB "
        f"free on {device}, so they go there one {'component' if by_model else 'layer'} at a time, which is slower."
    )
    (pipe.enable_model_cpu_offload if by_model else pipe.enable_sequential_cpu_offload)(device=device)
    return pipe
