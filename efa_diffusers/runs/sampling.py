"""From a job's settings to a pipeline call's keywords."""

import inspect
from collections.abc import Mapping
from typing import Any

from .._shared.errors import UserError
from ..hosts import host_of
from .settings import SamplingSettings


def sampling_options(pipe: Any, settings: SamplingSettings, steps: int | None = None) -> dict[str, Any]:
    """A pipeline call's keywords, with the model's own defaults spelt out. For a list of prompts, see `for_batch`."""
    parameters, side = inspect.signature(pipe.__call__).parameters, settings.size or host_of(pipe).default_size
    given = {
        "num_inference_steps": steps,
        "guidance_scale": settings.guidance_scale,
        "true_cfg_scale": settings.true_cfg_scale,
        "negative_prompt": settings.negative_prompt or None,
        "height": settings.height or settings.size,
        "width": settings.width or settings.size,
    }
    defaults = {name: each.default for name, each in parameters.items()} | {"height": side, "width": side}
    options = {}
    for name, value in given.items():
        if name in parameters:
            options[name] = defaults[name] if value is None else value
        elif value is not None:
            raise UserError(f"{type(pipe).__name__} takes no {name}. Leave that setting out.")
    guidance = "true_cfg_scale" if "true_cfg_scale" in options else "guidance_scale"
    if settings.negative_prompt and options[guidance] <= 1:
        raise UserError(f"The negative prompt does nothing unless --{guidance.replace('_', '-')} is above 1.")
    return {name: value for name, value in options.items() if value is not None}


def usual_steps(pipe: Any, most: int) -> int:
    """The model's own number of steps, if that is fewer than `most`."""
    return min(most, sampling_options(pipe, SamplingSettings())["num_inference_steps"])


def for_batch(options: Mapping[str, Any], prompts: int) -> dict[str, Any]:
    """The keywords for a list of that many prompts. Some pipelines insist on a negative prompt for each."""
    negative = options.get("negative_prompt")
    return {**options, "negative_prompt": [negative] * prompts} if isinstance(negative, str) else dict(options)
