"""`load`: a classifier from wherever its owner keeps it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models._input import get_model_input_config
from torch import nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import hub_errors, public_name

from . import folders, registry  # noqa: F401 (the registry teaches timm the names that configs hold)
from .from_transformers import load_transformers
from .metadata import CONFIG, read_beside_weights
from .weight_files import load_weight_file


def load(source: str | os.PathLike[str], *, img_size: int | None = None, architecture: str | None = None) -> nn.Module:
    """A timm or transformers classifier in evaluation mode, which takes a batch of images and returns logits.

    Args:
        source: A folder, a file of weights, a timm name, `owner/repo[@revision]`, or timm's `hf-hub:` or `local-dir:`.
        img_size: The side of the model's input in pixels, if not its own.
        architecture: The timm name of the model in a file of weights.
    """
    name = os.fspath(source)
    if img_size is not None and not 16 <= img_size <= folders.MAX_IMAGE_SIDE:
        raise UserError(f"The image size must be from 16 to {folders.MAX_IMAGE_SIDE} pixels, not {img_size}.")
    path = Path(name)
    if path.is_file() and (architecture or not (path.name == folders.WEIGHTS and path.with_name(CONFIG).exists())):
        model = _resized(load_weight_file(path, architecture), img_size)
    elif not path.exists() and timm.is_model(name):
        with hub_errors(name):
            model = _create(name, img_size)
    else:
        model = _from_folder(path.parent if path.is_file() else _folder_of(name), img_size)
    model.source_name = public_name(name.removeprefix("local-dir:"))
    return model


def files_of(source: str | None) -> list[Path]:
    """The local files that loading reads, which no command may replace."""
    path = Path((source or "").removeprefix("local-dir:"))
    folder = path.parent if path.is_file() else path
    return [path, *(folder / name for name in folders.READ)] if source else []


def _folder_of(name: str) -> Path:
    if name.startswith(("hf-hub:", "hf_hub:")):
        return folders.download(name.partition(":")[2])
    path = Path(name.removeprefix("local-dir:"))
    if path.is_dir():
        return path
    if name.count("/") == 1 and ":" not in name and not name.startswith((".", "/")) and not path.parent.exists():
        return folders.download(name)
    raise UserError(f"{name} is neither a model folder, a file of weights, a timm model name nor a Hub id.")


def _from_folder(folder: Path, img_size: int | None) -> Any:
    if not (folder / CONFIG).exists() and (runs := sorted(path.name for path in folder.glob("checkpoint-*/"))):
        raise UserError(f"{folder} holds only a Trainer's checkpoints. Pass one of them: {', '.join(runs[:10])}.")
    if folders.is_transformers(folder):
        model = _resized(load_transformers(folder, json.loads((folder / CONFIG).read_bytes())), img_size)
    else:
        folders.verify(folder)
        model = _create(f"local-dir:{folder}", img_size)
    read_beside_weights(model, folder)
    return model


def _create(name: str, img_size: int | None) -> Any:
    try:
        if img_size is not None:
            with suppress(TypeError):  # only a model that depends on the size takes it as an argument
                return timm.create_model(name, pretrained=True, img_size=img_size).eval()
        return _resized(timm.create_model(name, pretrained=True).eval(), img_size)
    except (RuntimeError, TypeError) as error:
        raise UserError(f"timm cannot load {name}: {' '.join(str(error).split())[:400]}") from error


def _resized(model: Any, img_size: int | None) -> Any:
    channels, *size = get_model_input_config(model)["input_size"]
    if img_size is None or size == [img_size, img_size]:
        return model
    if hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(img_size, img_size))
    elif get_model_input_config(model)["fixed_input_size"]:
        raise UserError(f"This model takes only images of {size[0]} × {size[1]} pixels.")
    model.pretrained_cfg["input_size"] = (channels, img_size, img_size)
    try:
        with torch.no_grad():
            model(torch.zeros(1, channels, img_size, img_size))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise UserError(f"This model does not take images of {img_size} pixels. Its own are {size[0]}.") from error
    return model
