"""`export`: writes a draft, loads it as a stranger would, compares the logits, and only then gives it its name."""

import copy
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from timm.data import resolve_input_data_config
from torch import Tensor

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.files import atomic_file
from efa_diffusers._shared.outputs import Outputs

from ..model.checkpoint import MODEL_FILES
from ..model.metadata import metadata_of
from ..model.vit import HeadFairViT
from ..prediction import own_task
from ..settings import Form
from .graphs import write_onnx, write_pt2
from .stock import InexactError, has_removed_parts, write_timm, write_transformers

DESCRIPTION = "headfair.json"
TOLERANCE = 1e-3
"""Of the largest logit, or of 1 if that is more."""
Runner = Callable[[Tensor], Tensor]
_FOLDERS = {"timm": write_timm, "transformers": write_transformers}
_FILES = {"onnx": write_onnx, "pt2": write_pt2}


def export(
    model: Any, path: str | os.PathLike[str], *, to: Form, overwrite: bool = False, inputs: Iterable[Path] = ()
) -> list[str]:
    """Write the model so that it runs without this package. Returns what its user should know.

    Args:
        model: From `load` or `train`.
        path: A folder for "timm" and "transformers", and a file for "onnx" and "pt2".
        to: The form. Where it cannot give the same logits, nothing is written, and the error names one that can.
        overwrite: Replace what is already there.
        inputs: Files that must not be replaced even so.
    """
    if to not in (*_FOLDERS, *_FILES):
        raise UserError(f"A model can be exported to {', '.join((*_FOLDERS, *_FILES))}, and not to {to!r}.")
    if not model.num_classes:
        raise UserError("The model has no classifier. Train it first.")
    path = Path(path)
    folder, names = (path, (*MODEL_FILES, DESCRIPTION)) if to in _FOLDERS else (path.parent, [path.name])
    outputs = Outputs(folder, "headfair export", names, inputs=inputs, overwrite=overwrite, repeatable=False)
    model = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    description = json.dumps(_description(model), indent=2)
    try:
        with torch.no_grad(), torch.random.fork_rng():
            if to in _FOLDERS:
                with outputs.files() as draft:
                    _check(model, _FOLDERS[to](model, draft))
                    (draft / DESCRIPTION).write_text(description + "\n", encoding="utf-8")
            else:
                with atomic_file(path) as draft:
                    _check(model, _FILES[to](model, _probes(model, 2), draft, description))
    except InexactError as error:
        others = "onnx or --to pt2" if to in _FOLDERS else "pt2" if to == "onnx" else "onnx"
        raise UserError(
            f"Nothing was written: --to {to} cannot be exact, because {error}. Use --to {others}."
        ) from None
    return _notices(model, to)


def _description(model: Any) -> dict[str, Any]:
    """All that it takes to go from an image to the decision and the probabilities that `predict` gives."""
    task, about = own_task(model), metadata_of(model)
    return {
        "task": task.kind,
        "classes": task.classes,
        "threshold": task.threshold if task.is_binary else None,
        "positive_class": task.classes[task.positive] if task.is_binary and not task.is_multi_label else None,
        "calibration": about.calibration and about.calibration.model_dump(),
        "preprocessing": resolve_input_data_config(model),
    }


def _probes(model: Any, count: int) -> Tensor:
    """Patches of colour under noise, so that both coarse and fine weights show."""
    size, generator = resolve_input_data_config(model)["input_size"], torch.Generator().manual_seed(count)
    coarse = torch.nn.functional.interpolate(torch.randn(count, size[0], 5, 5, generator=generator), tuple(size[1:]))
    return coarse + 0.3 * torch.randn(count, *size, generator=generator)


def _check(model: Any, exported: Runner) -> None:
    for images in (_probes(model, 1), _probes(model, 5)):
        expected, given = model(images), exported(images)
        error = float((given - expected).abs().max()) if given.shape == expected.shape else torch.inf
        if not error <= TOLERANCE * max(1, float(expected.abs().max())):
            raise InexactError(f"its logits differ from the model's by up to {error:.2g}")


def _notices(model: Any, to: Form) -> list[str]:
    task, notices = own_task(model), []
    where = DESCRIPTION if to in _FOLDERS else "its metadata"
    if to in _FOLDERS and isinstance(model, HeadFairViT) and has_removed_parts(model):
        notices.append(
            "The removed heads and channels are filled with zeros, so the speed gain is lost. onnx and pt2 keep it."
        )
    if task.is_binary and task.threshold != 0.5:
        notices.append(
            f"The export gives logits. The model is fair at its threshold of {task.threshold:g}, which is in {where}."
        )
    if metadata_of(model).calibration:
        notices.append(f"The softmax of these logits is not a calibrated probability. The calibration is in {where}.")
    return notices
