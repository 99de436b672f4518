"""Saves and publishes models, in the folder format of the library that they came from."""

import copy
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData
from timm.models._hub import save_config_for_hf
from torch import nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.files import atomic_file
from efa_diffusers._shared.hub import CARD, push_folder, seal_card
from efa_diffusers._shared.outputs import Outputs, digest
from efa_diffusers._shared.report import render
from efa_diffusers._shared.tables import write_table
from efa_diffusers._shared.tensors import write_tensors

from . import folders, registry  # noqa: F401 (the registry teaches timm the names that configs hold)
from .cost import count_heads
from .from_transformers import TransformersClassifier
from .last_layer import subset_of
from .metadata import CONFIG, KEY, SPLIT, WEIGHTS, Metadata, kept_records, label_names, metadata_of, training_split
from .vit import HeadFairViT, name_as_custom, why_not_wrappable, wrap

MODEL_FILES = (WEIGHTS, CONFIG, CARD, SPLIT, folders.PROCESSOR)


def save(
    model: nn.Module,
    folder: str | os.PathLike[str],
    *,
    results: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a folder for `load`, and for `timm.create_model("local-dir:...")` if the model is timm's.

    Args:
        model: A timm model, or one from `load` or `train`.
        folder: Where to.
        results: An audit's, for the model card.
        overwrite: Replace a model that is already there.
    """
    outputs = Outputs(folder, "vit_headfair.save", MODEL_FILES, overwrite=overwrite, repeatable=False)
    with outputs.files(outdated=earlier_model_files(Path(folder))) as draft:
        write_model(model, draft, results)


def earlier_model_files(folder: Path) -> list[str]:
    """The names of a model's files, if `folder` holds a model that this package saved."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        return list(MODEL_FILES) if KEY in config or KEY in config["model_args"] else []
    except OSError, ValueError, KeyError, TypeError:
        return []


def write_model(model: Any, folder: Path, results: Mapping[str, Any] | None = None) -> None:
    """Write the files into a draft folder."""
    if not hasattr(model, "pretrained_cfg"):
        raise UserError("Only a model from timm.create_model or load can be saved: this one has no architecture name.")
    model = copy.deepcopy(model) if why_not_wrappable(model) else wrap(model)
    if subset_of(model) and not isinstance(model, TransformersClassifier):
        name_as_custom(model)
    write_weights_and_config(model, folder)
    (folder / CARD).write_text(_card(model, results), encoding="utf-8")
    if len(split := training_split(model)):
        write_table(split, folder / SPLIT)


def write_weights_and_config(model: Any, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if isinstance(model, TransformersClassifier):
        model.write(folder, label_names(model))
    else:
        save_config_for_hf(model, folder / CONFIG, model_config={"label_names": label_names(model)})
        weights = model.state_dict()
        if len({value.data_ptr() for value in weights.values()}) < len(weights):  # safetensors refuses shared ones
            weights = {name: value.clone() for name, value in weights.items()}
        write_tensors(folder / WEIGHTS, weights, {"format": "pt"})
    config, metadata = json.loads((folder / CONFIG).read_bytes()), metadata_of(model)
    config.get("pretrained_cfg", {}).pop("label_names", None)
    config.pop(KEY, None)
    if metadata != Metadata(outputs=metadata.outputs):
        config[KEY] = metadata.model_dump(mode="json", exclude_none=True)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    try:
        _verify(folder)
    except UserError as error:
        cause = str(error).replace(f"{folder}{os.sep}", "")
        raise UserError(f"Nothing was saved, because timm could not rebuild this model. {cause}") from error


def _verify(folder: Path) -> None:
    if not folders.is_transformers(folder):
        folders.verify(folder)


def _card(model: Any, results: Mapping[str, Any] | None) -> str:
    library = "transformers" if isinstance(model, TransformersClassifier) else "timm"
    header = ModelCardData(library_name=library, pipeline_tag="image-classification", tags=["headfair", "fairness"])
    is_vit = isinstance(model, HeadFairViT)
    body = render(
        "vit_headfair",
        "card.md",
        results=results,
        library=library,
        classes=label_names(model),
        metadata=metadata_of(model),
        heads=count_heads(model) if is_vit else None,
        unpruned_heads=sum(block.unpruned_heads for block in model.blocks) if is_vit else None,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
    )
    return seal_card(f"---\n{header.to_yaml()}\n---\n{body}")


def push(folder: str | os.PathLike[str], repo_id: str, *, private: bool = True, overwrite: bool = False) -> str:
    """Upload the weights, config and card. The split, scores and report stay here: they name people's images.

    Args:
        folder: A saved model.
        repo_id: `owner/name`.
        private: Applies to a new repository.
        overwrite: Replace the repository's README even if somebody wrote or edited it.
    """
    folder = Path(folder)
    _verify(folder)
    files = [CONFIG, WEIGHTS, CARD, *([folders.PROCESSOR] if folders.is_transformers(folder) else [])]
    url = push_folder(folder, repo_id, files, private=private, overwrite=overwrite)
    if (folder / SPLIT).exists():
        with atomic_file(kept_records() / f"{digest(folder / WEIGHTS)}.csv") as draft:
            shutil.copyfile(folder / SPLIT, draft)
    return url
