"""Lets `AutoPipelineFor….from_pipe` turn a fair pipeline into the fair one for another task.

diffusers looks the source's class up by name, and hands on its components and its config and nothing else. So the fair
classes join its tables, and the config holds a token by which the new pipeline finds the old one.
"""

import functools
import sys
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from diffusers.configuration_utils import FrozenDict

from ..hosts import HOSTS

_TOKEN = "_efa_source"
_SOURCES: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


@functools.cache
def _join_tables(auto_pipeline: Any, fair_class: Callable[[type], type]) -> None:
    for table in auto_pipeline.SUPPORTED_TASKS_MAPPINGS:
        stock = {name: kind for name, kind in table.items() if any(h.pipelines.fullmatch(kind.__name__) for h in HOSTS)}
        table.update({f"efa-{name}": fair_class(kind) for name, kind in stock.items()})


def announce(pipe: Any, fair_class: Callable[[type], type]) -> None:
    """Does nothing until the program has imported the auto classes, which takes a second."""
    auto_pipeline = sys.modules.get("diffusers.pipelines.auto_pipeline")
    if not hasattr(auto_pipeline, "SUPPORTED_TASKS_MAPPINGS"):
        return
    if _SOURCES.get(pipe._internal_dict.get(_TOKEN, "")) is not pipe:
        _join_tables(auto_pipeline, fair_class)
        _SOURCES[token := uuid.uuid4().hex] = pipe
        vars(pipe)["_internal_dict"] = FrozenDict({**pipe._internal_dict, _TOKEN: token})  # setting it reads the config


def source_in(config: dict[str, Any]) -> Any:
    return _SOURCES.get(config.get(_TOKEN, ""))
