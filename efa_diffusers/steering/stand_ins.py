"""Lets one stock call see other parts, while the pipeline and its models stay as they are for everyone else."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..hosts import Host
from ..planning.call import Call


class Output(NamedTuple):
    """What a model returns, with `return_dict` or without."""

    sample: Tensor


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


def call_with(host: Host, call: Call, denoise: Callable[..., Any], on_step: Callable[..., Any], **parts: Any) -> Any:
    """The stock call, with `denoise` as its denoiser and `on_step(step, ...)` around its scheduler's steps."""
    pipe, step = host.pipe, host.pipe.scheduler.step
    parts |= {
        host.denoiser_name: StandIn(host.denoiser, __call__=denoise),
        # Pipelines read the signature of `step` to see whether it takes a generator.
        "scheduler": StandIn(pipe.scheduler, step=functools.wraps(step)(functools.partial(on_step, step))),
        "maybe_free_model_hooks": pipe.maybe_free_model_hooks,
    }
    # Z-Image writes its chat template into the list of prompts that it is given.
    keywords = {name: list(value) if type(value) is list else value for name, value in call.stock_kwargs.items()}
    if callback := call.stock_kwargs.get("callback_on_step_end"):
        keywords["callback_on_step_end"] = StandIn(callback, __call__=lambda _, *rest: callback(pipe, *rest))
    return pipe.stock_class.__call__(view_of(pipe, parts), **keywords)
