"""Loads a timm training checkpoint or a bare state dict. Only tensors and plain values are unpickled."""

import argparse
import math
import pickle
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import clean_state_dict
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tensors import read_tensors

_WEIGHT_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")  # timm's order
_DATA_ARGUMENTS = ("mean", "std", "crop_pct", "crop_mode", "interpolation", "input_size")


def _read(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return read_tensors(path)
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm's training script saves its arguments
            content = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is damaged, or holds pickled objects beside its tensors, and reading those could run code. "
            "Save the weights alone: torch.save(model.state_dict(), FILE)."
        ) from error
    except (RuntimeError, EOFError, KeyError, IndexError, ValueError) as error:
        raise UserError(f"{path} is truncated or is not a PyTorch checkpoint.") from error
    return content if isinstance(content, dict) else {}


def _weights(content: dict[str, Any], path: Path) -> dict[str, Tensor]:
    weights = next((content[key] for key in _WEIGHT_KEYS if isinstance(content.get(key), dict)), content)
    if not weights or not all(isinstance(name, str) and torch.is_tensor(value) for name, value in weights.items()):
        raise UserError(f"{path} holds no state dict, bare or under one of the keys {', '.join(_WEIGHT_KEYS)}.")
    weights = clean_state_dict(weights)
    while len({name.partition(".")[0] for name in weights}) == 1 and all("." in name for name in weights):
        weights = {name.partition(".")[2]: value for name, value in weights.items()}  # such as Lightning's "model."
    return weights


def load_weight_file(path: Path, architecture: str | None) -> nn.Module:
    """The classes, channels and image size come from the weights' shapes; the preprocessing from timm's arguments."""
    content = _read(path)
    weights, given = _weights(content, path), content.get("args")
    arguments = {
        key: value for key, value in (vars(given) if isinstance(given, argparse.Namespace) else {}).items() if value
    }
    architecture = architecture or arguments.get("model") or content.get("arch")
    if not isinstance(architecture, str) or not timm.is_model(architecture):
        problem = f"{architecture!r} is not a timm model's name" if architecture else f"{path} does not name its model"
        raise UserError(f"{problem}. Pass --architecture, such as vit_base_patch16_224.augreg_in21k or resnet50.")
    options = dict(arguments.get("model_kwargs", {})) | ({"global_pool": arguments["gp"]} if "gp" in arguments else {})
    if reserved := {"pretrained", "checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay"} & options.keys():
        raise UserError(f"{path} asks for {min(reserved)}, which would load another file.")
    try:
        with torch.device("meta"):
            options |= _sizes(timm.create_model(architecture, **options), weights)
        overlay = {key: arguments[key] for key in _DATA_ARGUMENTS if key in arguments}
        if "img_size" in arguments:
            overlay.setdefault("input_size", (options.get("in_chans", 3), arguments["img_size"], arguments["img_size"]))
        model = timm.create_model(architecture, pretrained_cfg_overlay=overlay, **options)
        model.load_state_dict(weights)
    except (RuntimeError, TypeError) as error:
        raise UserError(f"{path} does not fit {architecture}: {' '.join(str(error).split())[:400]}") from error
    return model.eval()


def _sizes(skeleton: Any, weights: dict[str, Tensor]) -> dict[str, Any]:
    def weight_of(key: str) -> Tensor | None:
        names = skeleton.pretrained_cfg.get(key) or ""
        return weights.get(f"{names if isinstance(names, str) else names[0]}.weight")

    classifier, stem = weight_of("classifier"), weight_of("first_conv")
    sizes = {"num_classes": 0 if classifier is None else len(classifier)}
    if stem is not None and stem.ndim == 4 and stem.shape[1] == 1:
        sizes["in_chans"] = 1
    positions = getattr(skeleton, "pos_embed", None)
    if (
        positions is not None
        and positions.ndim == 3
        and (saved := weights.get("pos_embed", positions)).shape != positions.shape
    ):
        patches = skeleton.patch_embed.num_patches + saved.shape[1] - positions.shape[1]
        sizes["img_size"] = math.isqrt(max(patches, 1)) * skeleton.patch_embed.patch_size[0]
    return sizes
