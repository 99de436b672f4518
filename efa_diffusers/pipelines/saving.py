"""Keeps what `load_efa` loaded in a saved pipeline's folder."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt, TypeAdapter, ValidationError

from .._shared.errors import UserError
from .._shared.formats import explain
from ..adapters.store import beside_model
from ..attributes import Axis, canonical_name
from ..hosts import BESIDE_MODEL, DEFAULTS_KEY

_ADAPTER_KEY, _AXES_KEY = "_efa_adapter", "_efa_repaint"


class _CallDefaults(BaseModel):
    """All that a model's folder may say about its calls."""

    model_config = ConfigDict(extra="forbid")

    height: PositiveInt | None = None
    width: PositiveInt | None = None
    num_inference_steps: PositiveInt | None = None
    max_sequence_length: PositiveInt | None = None
    guidance_scale: NonNegativeFloat | None = None
    true_cfg_scale: NonNegativeFloat | None = None


def save_index(pipe: Any, folder: Path) -> None:
    index = json.loads(pipe.stock_class.to_json_string(pipe)) | {"_class_name": pipe.stock_class.__name__}
    index = {key: value for key, value in index.items() if key == DEFAULTS_KEY or not key.startswith("_efa_")}
    if pipe.efa_adapter:
        index[_ADAPTER_KEY] = name = canonical_name(pipe.efa_adapter.config.name)
        pipe.efa_adapter.save(folder / BESIDE_MODEL / name, overwrite=True)
    elif pipe.efa_setup:
        index[_AXES_KEY] = [axis.model_dump() for axis in pipe.efa_setup.axes]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / pipe.stock_class.config_name).write_text(json.dumps(index, indent=2) + "\n", "utf-8")


def load_saved(pipe: Any, index: Mapping[str, Any], model: str, hub: Mapping[str, Any]) -> None:
    if defaults := index.get(DEFAULTS_KEY):
        try:
            checked = _CallDefaults.model_validate(defaults).model_dump(exclude_none=True)
        except ValidationError as error:
            raise UserError(f"{model} has invalid {DEFAULTS_KEY}: {explain(error)}.") from error
        pipe.register_to_config(**{DEFAULTS_KEY: checked})
    if name := index.get(_ADAPTER_KEY):
        if not re.fullmatch(r"[\w-]+", str(name)):
            raise UserError(f"{model} names its adapter {name!r}, which is not a plain name.")
        pipe.load_efa(beside_model(model, name, **hub))
    elif axes := index.get(_AXES_KEY):
        try:
            pipe.load_efa(TypeAdapter(list[Axis]).validate_python(axes), method="repaint")
        except ValidationError as error:
            raise UserError(f"{model} lists axes to repaint that are invalid: {explain(error)}.") from error
