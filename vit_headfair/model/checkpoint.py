"""Saves, loads and publishes models in timm's own folder format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import timm
from huggingface_hub import ModelCardData
from timm.models._hub import save_config_for_hf
from torch import nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.files import atomic_files, refuse_to_replace
from efa_diffusers._shared.hub import hub_errors, push_folder
from efa_diffusers._shared.report import render
from efa_diffusers._shared.tables import read_table, write_table
from efa_diffusers._shared.tensors import write_tensors

from . import folders, registry  # noqa: F401 (the registry teaches timm the names that configs hold)
from .cost import count_heads
from .layout import layout_of
from .vit import HeadFairViT, wrap

CARD = "README.md"
SPLIT = "split.csv"
_PUBLISHED = (folders.CONFIG, folders.WEIGHTS, CARD)


def label_names(model: Any) -> list[str] | None:
    """The class names that the model carries, unless they belong to a classifier that it no longer has."""
    names = getattr(model, "pretrained_cfg", {}).get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), names.get(index)) for index in range(len(names))]
    return [str(name) for name in names] if names and len(names) == model.num_classes else None


def training_split(model: nn.Module) -> pd.DataFrame:
    """The `file`, `split` and `fingerprint` of each image in the model's training runs. Empty if there is no record."""
    return getattr(model, "training_split", pd.DataFrame(columns=["file", "split", "fingerprint"]))


def refuse_to_replace_model(folder: Path, *, overwrite: bool) -> None:
    for name in (folders.WEIGHTS, folders.CONFIG, CARD, SPLIT):
        refuse_to_replace(folder / name, overwrite=overwrite)


def save(
    model: nn.Module,
    folder: str | os.PathLike[str],
    *,
    results: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a folder for `timm.create_model("local-dir:...")`. An audit's `results` go into its model card."""
    folder = Path(folder)
    refuse_to_replace_model(folder, overwrite=overwrite)
    saved = wrap(model)
    if not hasattr(saved, "pretrained_cfg"):
        raise UserError("Only a model from timm.create_model can be saved: this one has no architecture name.")
    split = training_split(saved)
    with atomic_files(folder) as draft:
        _write_config(saved, draft / folders.CONFIG)
        write_tensors(draft / folders.WEIGHTS, saved.state_dict(), {"format": "pt"})
        (draft / CARD).write_text(_card(saved, results), encoding="utf-8")
        if len(split):
            write_table(split, draft / SPLIT)
        try:
            folders.verify(draft)
        except UserError as error:
            cause = str(error).replace(f"{draft}{os.sep}", "")
            raise UserError(f"Nothing was saved, because timm could not rebuild this model. {cause}") from error
    if not len(split):
        (folder / SPLIT).unlink(missing_ok=True)


def _write_config(model: HeadFairViT, path: Path) -> None:
    arguments = {"headfair": layout_of(model).model_dump()}
    save_config_for_hf(model, path, model_config={"label_names": label_names(model)}, model_args=arguments)
    config = json.loads(path.read_bytes())
    config["pretrained_cfg"].pop("label_names", None)
    path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _card(model: HeadFairViT, results: Mapping[str, Any] | None) -> str:
    metadata = ModelCardData(library_name="timm", pipeline_tag="image-classification", tags=["headfair", "fairness"])
    body = render(
        "vit_headfair",
        "card.md",
        results=results,
        classes=label_names(model),
        heads=count_heads(model),
        unpruned_heads=sum(block.unpruned_heads for block in model.blocks),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
    )
    return f"---\n{metadata.to_yaml()}\n---\n{body}\n"


def load(source: str | os.PathLike[str], *, img_size: int | None = None) -> nn.Module:
    """Any timm classifier in evaluation mode, from a folder, a timm name, `owner/repo`, `hf-hub:` or `local-dir:`."""
    name = os.fspath(source)
    if img_size is not None and not 16 <= img_size <= folders.MAX_IMAGE_SIDE:
        raise UserError(f"The image size must be from 16 to {folders.MAX_IMAGE_SIDE} pixels, not {img_size}.")
    size = {} if img_size is None else {"img_size": img_size}
    if not Path(name).is_dir() and timm.is_model(name):
        with hub_errors(name):
            return _create(name, size)
    folder = _folder_of(name)
    folders.verify(folder)
    model = _create(f"local-dir:{folder}", size)
    if (folder / SPLIT).exists():
        model.training_split = read_table(folder / SPLIT, ["file", "split", "fingerprint"])
    return model


def _folder_of(name: str) -> Path:
    if name.startswith(("hf-hub:", "hf_hub:")):
        return folders.download(name.partition(":")[2])
    path = Path(name.removeprefix("local-dir:"))
    if path.is_dir():
        return path
    if name.count("/") == 1 and ":" not in name and not name.startswith((".", "/")) and not path.parent.exists():
        return folders.download(name)
    raise UserError(f"{name} is neither a model folder, a timm model name nor hf-hub:owner/repo.")


def _create(name: str, size: dict[str, int]) -> Any:
    try:
        return timm.create_model(name, pretrained=True, **size).eval()
    except (RuntimeError, TypeError) as error:
        raise UserError(f"timm cannot load {name}: {' '.join(str(error).split())[:400]}") from error


def push(folder: str | os.PathLike[str], repo_id: str, *, private: bool = True) -> str:
    """Upload the weights, config and card. The split and the report stay here: they name and show people's images."""
    folders.verify(Path(folder))
    return push_folder(Path(folder), repo_id, _PUBLISHED, private=private)
