"""The fair twin of each supported pipeline class, and the ways to get one."""

import copy
import functools
import os
import re
from collections.abc import Collection
from typing import Any

from diffusers import StableDiffusionPipeline, StableDiffusionXLPipeline

from .._shared.errors import UserError
from ..adapters.store import beside_model
from ..hosts import HOSTS, SUPPORTED, Host, host_for_class, host_for_index, host_of
from .mixin import SAVED_ADAPTER_KEY, EFAMixin

_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


class _Loading:
    """diffusers' three constructors, made to keep the adapter and to refuse what cannot be steered."""

    stock_class: Any

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        model = os.fspath(pretrained_model_name_or_path)
        hub = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        index = cls.stock_class.load_config(model, **hub)
        chosen = cls._for_model(host_for_index(index, model), index)
        pipe = super(_Loading, chosen).from_pretrained(model, **kwargs)  # type: ignore[misc]
        if name := index.get(SAVED_ADAPTER_KEY):
            if not re.fullmatch(r"[\w-]+", str(name)):
                raise UserError(f"{model} names its adapter {name!r}, which is not a plain name.")
            pipe.load_efa(beside_model(model, name, **hub))
        return pipe

    @classmethod
    def from_single_file(cls, pretrained_model_link_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        from diffusers.loaders.single_file_utils import infer_diffusers_model_type, load_single_file_checkpoint

        file = os.fspath(pretrained_model_link_or_path)
        checkpoint = load_single_file_checkpoint(
            file, **{name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        )
        if not (host := next((host for host in HOSTS if host.is_checkpoint(checkpoint)), None)):
            raise UserError(f"{file} looks like {infer_diffusers_model_type(checkpoint)}. {SUPPORTED}")
        chosen = cls._for_model(host, checkpoint)
        del checkpoint
        pipe = super(_Loading, chosen).from_single_file(file, **kwargs)  # type: ignore[misc]
        pipe.register_to_config(_name_or_path=file)
        return pipe

    @classmethod
    def from_pipe(cls, pipeline: Any, **kwargs: Any) -> Any:
        host = host_of(pipeline)
        if "torch_dtype" not in kwargs:
            kwargs.setdefault("dtype", host.denoiser.dtype)  # diffusers would cast the shared modules to float32
        chosen = cls._for_model(type(host), pipeline.components)
        pipe = super(_Loading, chosen).from_pipe(pipeline, **kwargs)  # type: ignore[misc]
        if isinstance(pipeline, EFAMixin):
            pipe.efa_reader = pipeline.efa_reader
            if pipeline.efa_adapter:
                pipe.load_efa(pipeline.efa_adapter)
        return pipe

    @classmethod
    def _for_model(cls, host: type[Host], parts: Collection[str]) -> Any:
        stock_class = host.class_for(cls.stock_class, parts)
        return cls if stock_class is cls.stock_class else fair_class(stock_class)


class FairDiffusionPipeline(_Loading, EFAMixin, StableDiffusionPipeline):
    """Text to image with EFA, for Stable Diffusion 1.x and 2.x. An SDXL model loads as `FairDiffusionXLPipeline`."""


class FairDiffusionXLPipeline(_Loading, EFAMixin, StableDiffusionXLPipeline):
    """Text to image with EFA, for SDXL."""


@functools.cache
def fair_class(stock_class: type) -> Any:
    """The fair twin of a stock class, such as `StableDiffusionControlNetPipeline`."""
    if issubclass(stock_class, EFAMixin):
        return stock_class
    for named in (FairDiffusionPipeline, FairDiffusionXLPipeline):
        if named.stock_class is stock_class:
            return named
    host_for_class(stock_class)
    name = "Fair" + stock_class.__name__.removeprefix("Stable")
    return type(name, (_Loading, EFAMixin, stock_class), {"__module__": __name__})


def make_fair(pipe: Any) -> Any:
    """A fair twin of a pipeline object. They share their models and offloading; `pipe` itself stays as it is."""
    twin_class = fair_class(pipe.__class__)
    twin = copy.copy(pipe)
    twin.__class__ = twin_class
    twin.scheduler = copy.deepcopy(pipe.scheduler)  # it holds a running call's state
    return twin
