"""Gives a command's pipeline the user's scheduler and LoRAs, as a program would before it calls one."""

import inspect
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import diffusers

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from .._shared.tensors import whole_weights
from .._shared.text import read_text

_DPM = {"algorithm_type": "dpmsolver++", "solver_order": 2}
SCHEDULERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ddim": ("DDIMScheduler", {}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "heun": ("HeunDiscreteScheduler", {}),
    "dpm++-2m": ("DPMSolverMultistepScheduler", _DPM),
    "dpm++-2m-sde": ("DPMSolverMultistepScheduler", _DPM | {"algorithm_type": "sde-dpmsolver++"}),
    "unipc": ("UniPCMultistepScheduler", {}),
    "lcm": ("LCMScheduler", {}),
}
"""By their names in the web interfaces. Each may be followed by "karras" or "trailing"."""
_ENDINGS: dict[str, dict[str, Any]] = {
    "karras": {"use_karras_sigmas": True},
    "trailing": {"timestep_spacing": "trailing"},
}
_FAMILIES = {
    "FlowMatch": {"EulerDiscreteScheduler": "FlowMatchEulerDiscreteScheduler"},
    "EDM": {
        "EulerDiscreteScheduler": "EDMEulerScheduler",
        "DPMSolverMultistepScheduler": "EDMDPMSolverMultistepScheduler",
    },
}
"""The other kinds of noise schedule, and the classes that a short name means there."""


def set_scheduler(pipe: Any, name: str) -> None:
    """From a short name, the name of a diffusers class, or a scheduler_config.json. The model's noise levels stay."""
    current = pipe.scheduler
    family = _family(type(current).__name__)
    class_name, options = (
        _read_config(Path(name).expanduser()) if name.lower().endswith(".json") else _parse(name, family)
    )
    kind = getattr(diffusers, class_name, None) if class_name.endswith("Scheduler") else None
    if kind is None:
        raise UserError(
            f'Unknown scheduler "{name}". Use {", ".join(SCHEDULERS)}, any of them followed by '
            f"{' or '.join(_ENDINGS)}, a diffusers class, or a scheduler_config.json."
        )
    # Another family's scheduler would often run, and return noise.
    accepted = inspect.signature(kind.__init__).parameters
    if _family(class_name) != family or (current.config.get("use_flow_sigmas") and "use_flow_sigmas" not in accepted):
        raise UserError(f"{class_name} cannot follow the noise schedule of this model's {type(current).__name__}.")
    if unknown := [option for option in options if option not in accepted and not name.lower().endswith(".json")]:
        raise UserError(f'There is no "{name}": {class_name} has no {unknown[0]}.')
    # DDIM's own default clips the latents as if they were pixels. "euler" must not inherit Karras's spacing.
    plain = {"clip_sample": False, "use_karras_sigmas": False}
    try:
        pipe.scheduler = kind.from_config(
            current.config, **{k: v for k, v in {**plain, **options}.items() if k in accepted}
        )
    except (ValueError, TypeError, NotImplementedError, ImportError) as error:
        raise UserError(f'The scheduler "{name}" does not suit this model: {str(error).strip()}') from error


def _family(class_name: str) -> str:
    return next((family for family in _FAMILIES if class_name.startswith(family)), "")


def _parse(name: str, family: str) -> tuple[str, dict[str, Any]]:
    words = re.split(r"[\s_-]+", name.strip())
    options: dict[str, Any] = {}
    while len(words) > 1 and words[-1].lower() in _ENDINGS:
        options |= _ENDINGS[words.pop().lower()]
    by_letters = {short.replace("-", ""): entry for short, entry in SCHEDULERS.items()}
    if (entry := by_letters.get("".join(words).lower())) is None:
        return "".join(words), options
    return _FAMILIES.get(family, {}).get(entry[0], entry[0]), entry[1] | options


def _read_config(path: Path) -> tuple[str, Mapping[str, Any]]:
    try:
        config = json.loads(read_text(path))
        return str(config["_class_name"]), config
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a scheduler's config, as save_pretrained writes it ({error!r}).") from error


def load_loras(pipe: Any, loras: Sequence[str]) -> None:
    """Each is a file, a folder or a Hub id, and may end in a weight: "style.safetensors:0.7"."""
    if not hasattr(pipe, "load_lora_weights"):
        raise UserError(f"diffusers cannot load a LoRA into a {pipe.stock_class.__name__}.")
    weights = {}
    for number, text in enumerate(loras):
        source, weights[name := f"lora_{number}"] = _source_and_weight(text)
        _load_lora(pipe, source, name)
    pipe.set_adapters(list(weights), list(weights.values()))


def _source_and_weight(text: str) -> tuple[str, float]:
    source, _, ending = text.rpartition(":")
    try:
        weight = float(ending)
    except ValueError:
        return text, 1.0
    return (source, weight) if source and math.isfinite(weight) else (text, 1.0)


def _load_lora(pipe: Any, source: str, name: str) -> None:
    place: Path | str = Path(source).expanduser()
    file = None
    if Path(place).is_file():
        place, file = Path(place).parent, Path(place).name
    elif not Path(place).is_dir():
        if not (on_hub := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.safetensors)(?:/(.+\.safetensors))?", source)):
            raise UserError(f"There is no LoRA at {source}. Give a file, a folder, owner/name or owner/name/file.")
        place, file = on_hub.groups()
    if file and not file.endswith(".safetensors"):
        raise UserError(f"The LoRA {source} must be a .safetensors file.")
    try:
        with hub_errors(source), whole_weights(source):
            pipe.load_lora_weights(str(place), adapter_name=name, weight_name=file, use_safetensors=True)
    except UserError:
        raise
    except (ValueError, KeyError, IndexError, RuntimeError) as error:
        raise UserError(f"{source} is not a LoRA for this model ({' '.join(str(error).split())[:200]}).") from error
    # diffusers only warns when none of the file's names match.
    if not any(name in loaded for loaded in pipe.get_list_adapters().values()):
        raise UserError(f"{source} is not a LoRA for this model: it matches none of its layers.")
