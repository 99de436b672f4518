"""What an adapter steers, and where: the contents of its config file."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .._shared.errors import UserError
from .._shared.formats import parse_versioned
from ..attributes import MAX_AXES, Axis
from ..hosts import Layer

FORMAT_VERSION = 2
CONFIG_FILE, WEIGHTS_FILE, SHEET_FILE = "efa_config.json", "efa_weights.safetensors", "samples.png"
_MAX_CONFIG_BYTES = 1_000_000


class AdapterConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    name: str = Field(pattern=r"^\w[\w-]*$")
    axes: tuple[Axis, ...] = Field(min_length=1, max_length=MAX_AXES)
    prompts: tuple[str, ...]
    """The prompt of every value, axis by axis."""
    token_counts: tuple[int, ...]
    """Each prompt's length, start and end tokens included."""
    layers: tuple[Layer, ...] = Field(min_length=1, max_length=256)
    width: int = Field(gt=0, le=1024)
    steers: Literal["conditional", "both"] = "conditional"
    """Which halves of classifier-free guidance are steered."""
    first_signal: float | None = Field(default=None, gt=0, lt=1)
    """Steps in which the signal has a smaller share of the variance decide the layout, and are not steered."""
    first_timestep: int | None = Field(default=None, ge=0)
    """Timesteps above it are not steered. Format 1 gave the start so, without naming the schedule that it meant."""
    base_model: str = ""
    base_fingerprint: str
    recipe: dict[str, Any] = {}
    validation: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        if not len(self.values) == len(self.prompts) == len(self.token_counts):
            raise ValueError("there must be one prompt and one token count for each value")
        if not all(0 < count <= 77 for count in self.token_counts):
            raise ValueError("a value's prompt must have 1 to 77 tokens")
        return self

    @property
    def values(self) -> list[tuple[str, str]]:
        """Every (axis, value), in the order of `prompts` and of the predictor's channels."""
        return [(axis.name, value) for axis in self.axes for value in axis.values]


def read_config(path: Path) -> AdapterConfig:
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise UserError(f"{path} is over {_MAX_CONFIG_BYTES:,} bytes, too large for an adapter's config.")
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is truncated or is not JSON ({error}).") from error
    if isinstance(fields, dict) and fields.get("format_version") == 1:
        fields["format_version"] = FORMAT_VERSION  # which only adds fields
    return parse_versioned(AdapterConfig, fields, path)
