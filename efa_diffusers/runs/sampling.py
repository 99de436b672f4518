"""From a job's settings to a pipeline call's keywords."""

import inspect
from typing import Any

from ..hosts import host_of
from .settings import SamplingSettings


def sampling_options(pipe: Any, settings: SamplingSettings, steps: int) -> dict[str, Any]:
    """A pipeline call's keywords, with the model's own defaults spelt out."""
    parameters = inspect.signature(pipe.__call__).parameters
    size = settings.size or host_of(pipe).default_size
    guidance = parameters["guidance_scale"].default if settings.guidance_scale is None else settings.guidance_scale
    sides = {side: size for side in ("height", "width") if side in parameters}  # img2img takes its source's size
    return {"num_inference_steps": steps, "guidance_scale": guidance, **sides}
