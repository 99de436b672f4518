"""From a job's settings to a pipeline call's keywords."""

import inspect
from collections.abc import Mapping
from typing import Any

from .._shared.errors import UserError
from ..hosts import host_of
from .settings import SamplingSettings


def sampling_options(pipe: Any, settings: SamplingSettings, steps: int | None = None) -> dict[str, Any]:
    """A pipeline call's keywords, with the model's own defaults spelt out. For a list of prompts, see `for_batch`."""
    host, parameters = host_of(pipe), inspect.signature(pipe.__call__).parameters
    given: dict[str, Any] = {
        "num_inference_steps": steps,
        "guidance_scale": settings.guidance_scale,
        "true_cfg_scale": settings.true_cfg_scale,
        "negative_prompt": settings.negative_prompt or None,
        "height": settings.height or settings.size,
        "width": settings.width or settings.size,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := [name for name in given if name not in parameters]:
        raise UserError(f"{type(pipe).__name__} takes no {unknown[0]}. Leave that setting out.")
    options = {name: value for name, value in host.defaults().items() if value is not None} | given
    guidance = "true_cfg_scale" if "true_cfg_scale" in parameters else "guidance_scale"
    if options.get(guidance, parameters[guidance].default) <= host.unguided_scale:
        if settings.negative_prompt:
            flag = f"--{guidance.replace('_', '-')}"
            raise UserError(f"The negative prompt does nothing unless {flag} is above {host.unguided_scale}.")
    elif guidance == "true_cfg_scale":
        options.setdefault("negative_prompt", " ")  # without one, these pipelines skip that guidance
    return options


def usual_steps(pipe: Any, most: int) -> int:
    """The model's own number of steps, if that is fewer than `most`."""
    return min(most, host_of(pipe).defaults()["num_inference_steps"])


def for_batch(options: Mapping[str, Any], prompts: int) -> dict[str, Any]:
    """The keywords for a list of that many prompts. Some pipelines insist on a negative prompt for each."""
    negative = options.get("negative_prompt")
    return {**options, "negative_prompt": [negative] * prompts} if isinstance(negative, str) else dict(options)
