"""Finds a saved model's folder, and checks it before anything is allocated."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

import timm
import torch
from huggingface_hub import errors, hf_hub_download
from safetensors import safe_open
from timm.data import resolve_input_data_config

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import hub_errors
from efa_diffusers._shared.tensors import whole_weights

from .metadata import CONFIG, SPLIT, WEIGHTS
from .vit import HeadFairViT

PROCESSOR = "preprocessor_config.json"
READ = (CONFIG, WEIGHTS, SPLIT, PROCESSOR)
_SHARD_INDEX = f"{WEIGHTS}.index.json"
MAX_CONFIG_BYTES = 16 * 2**20
MAX_DEPTH = 256
MAX_IMAGE_SIDE = 4096


def download(repo_and_revision: str, cache_dir: str | Path | None = None) -> Path:
    """The cached folder of `owner/name` or `owner/name@revision`."""
    repo_id, _, revision = repo_and_revision.partition("@")
    with hub_errors(repo_id):
        folder = Path(hf_hub_download(repo_id, CONFIG, revision=revision or None, cache_dir=cache_dir)).parent
        fetch = partial(hf_hub_download, repo_id, revision=folder.name, cache_dir=cache_dir)  # the same commit
        if is_transformers(folder):
            for name in (PROCESSOR, _SHARD_INDEX):
                with suppress(errors.EntryNotFoundError):
                    fetch(name)
        index = folder / _SHARD_INDEX
        for name in set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else [WEIGHTS]:
            fetch(name)
    return folder


def is_transformers(folder: Path) -> bool:
    """A config that cannot be read is left for `verify` to explain."""
    with suppress(OSError, ValueError, TypeError):
        is_small = (folder / CONFIG).stat().st_size <= MAX_CONFIG_BYTES
        return is_small and "model_type" in json.loads((folder / CONFIG).read_bytes())
    return False


def verify(folder: Path) -> None:
    """Raise unless the weights are whole and fit the config. Only their header is read, and only shapes are built."""
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} has no {name}. A model folder comes from `headfair train`, `vit_headfair.save`, "
                "`timm.models.save_for_hf(..., safe_serialization=True)`, or from transformers. Pickles are not read "
                "from a folder: pass the file of weights itself, with --architecture."
            )
    skeleton = _skeleton(folder)
    with whole_weights(folder / WEIGHTS), safe_open(folder / WEIGHTS, "pt") as file:
        saved = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 (not a dict)
    needed = {name: list(parameter.shape) for name, parameter in skeleton.named_parameters()}
    # Other timm models may also have saved buffers, which their own loaders sort out.
    for name in needed | saved if isinstance(skeleton, HeadFairViT) else needed:
        if saved.get(name) != needed.get(name):
            raise UserError(
                f"{folder / WEIGHTS} does not belong to its {CONFIG}: {name} is {saved.get(name, 'absent')} "
                f"but should be {needed.get(name, 'absent')}."
            )


def _skeleton(folder: Path) -> torch.nn.Module:
    try:
        if (folder / CONFIG).stat().st_size > MAX_CONFIG_BYTES:
            raise UserError(f"it is larger than {MAX_CONFIG_BYTES >> 20} MB")
        arguments = json.loads((folder / CONFIG).read_bytes()).get("model_args") or {}
        if any(torch.tensor(arguments.get(key) or 0).sum() > MAX_DEPTH for key in ("depth", "depths", "layers")):
            raise UserError(f"it asks for more than {MAX_DEPTH} layers")
        with torch.device("meta"):
            skeleton = timm.create_model(f"local-dir:{folder}")
        if max(resolve_input_data_config(skeleton)["input_size"]) > MAX_IMAGE_SIDE:
            raise UserError(f"it asks for images larger than {MAX_IMAGE_SIDE} pixels a side")
    except Exception as error:  # timm's constructors report a bad argument with any exception at all
        detail = str(error).rstrip(".") if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot build a model from {folder / CONFIG}: {detail}.") from error
    return skeleton
