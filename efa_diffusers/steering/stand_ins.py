"""Lets one stock call see other parts, while the pipeline and its models stay as they are for everyone else."""

from collections.abc import Mapping
from typing import Any


class StandIn:
    """`target`, with some attributes or its `__call__` replaced."""

    def __init__(self, target: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _target=target)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._target.__class__  # pipelines ask `isinstance` of their parts and callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self).get("__call__", self._target)(*args, **kwargs)


def view_of(pipe: Any, parts: Mapping[str, Any]) -> Any:
    """An object that shares all of the pipeline's state, such as its interrupt flag, but has these attributes."""

    def fixed(part: Any) -> property:
        return property(lambda _: part, lambda *_: None)  # SDXL assigns its autoencoder to itself on Apple's GPUs

    view: Any = object.__new__(type(type(pipe).__name__, (type(pipe),), {k: fixed(v) for k, v in parts.items()}))
    object.__setattr__(view, "__dict__", vars(pipe))
    return view
