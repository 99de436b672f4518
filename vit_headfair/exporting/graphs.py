"""ONNX and `torch.export` files, which keep a model's pruned shapes and its bias mask."""

import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError

from .stock import InexactError

DESCRIPTION_KEY = "headfair"


@contextmanager
def _tracing() -> Iterator[None]:
    """The exporters warn of their own internals, and fail with errors of many kinds. The logits are checked anyway."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except RuntimeError as error:
        raise InexactError(f"torch cannot trace this model ({' '.join(str(error).split())[:200]})") from error
    finally:
        logger.setLevel(level)


def _program(model: nn.Module, images: Tensor) -> Any:
    program = torch.export.export(model, (images,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    for node in program.graph.nodes:  # these name the folders and classes of whoever exported it
        for key in ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node"):
            node.meta.pop(key, None)
    return program


def write_pt2(model: nn.Module, images: Tensor, path: Path, description: str) -> Callable[[Tensor], Tensor]:
    with _tracing(), path.open("w+b") as file:
        torch.export.save(_program(model, images), file, extra_files={DESCRIPTION_KEY: description})
        file.seek(0)
        return torch.export.load(file).module()


def write_onnx(model: nn.Module, images: Tensor, path: Path, description: str) -> Callable[[Tensor], Tensor]:
    if not all(map(importlib.util.find_spec, ("onnxruntime", "onnxscript"))):
        raise UserError("ONNX needs two more packages: pip install onnxruntime onnxscript")
    import onnxruntime

    if sum(value.nbytes for value in model.state_dict().values()) > 2 * 10**9:
        raise InexactError("one ONNX file holds at most 2 GB")
    with _tracing():
        program: Any = torch.onnx.export(
            model, (images,), input_names=["x"], output_names=["logits"], dynamic_shapes=({0: "batch"},), verbose=False
        )
    for node in program.model.graph.all_nodes():  # their stack traces name the folders of whoever exported it
        node.metadata_props.clear()
    program.model.metadata_props[DESCRIPTION_KEY] = description
    path.write_bytes(program.model_proto.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"x": images.numpy()})[0])
