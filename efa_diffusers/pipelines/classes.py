"""The fair twin of each supported pipeline class, and the ways to get one."""

import copy
import copyreg
import functools
import os
import re
from collections.abc import Collection
from typing import Any

from diffusers import StableDiffusionPipeline, StableDiffusionXLPipeline

from .._shared.errors import UserError
from ..hosts import SUPPORTED, Host, host_for_checkpoint, host_for_class, host_for_index, host_of
from .auto import announce, source_in
from .mixin import EFAMixin
from .saving import load_saved
from .sources import SingleFile, needed_variant

_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")
_AS_THEY_ARE = object()
HALF = object()
"""As a `dtype`, the half precision that suits the model's family."""


def _with_dtype(kwargs: dict[str, Any], host: type[Host]) -> dict[str, Any]:
    return kwargs | {"dtype": host.half_precision} if kwargs.get("dtype") is HALF else kwargs


class _Loading:
    """diffusers' constructors, made to keep what is loaded and to refuse what cannot be steered."""

    stock_class: Any

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        model = os.fspath(pretrained_model_name_or_path)
        hub = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        index = cls.stock_class.load_config(model, **hub)
        host = host_for_index(index, model)
        chosen = cls._for_model(host, index, index.get("_class_name"))
        if not kwargs.get("variant"):
            kwargs["variant"] = needed_variant(model, index.keys() - kwargs.keys(), hub)
        pipe = super(_Loading, chosen).from_pretrained(model, **_with_dtype(kwargs, host))  # type: ignore[misc]
        load_saved(pipe, index, model, hub)
        return pipe

    @classmethod
    def from_single_file(cls, pretrained_model_link_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        from diffusers.loaders.single_file_utils import load_single_file_checkpoint

        file = os.fspath(pretrained_model_link_or_path)
        tensors = load_single_file_checkpoint(file, **{name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs})
        if not (host := host_for_checkpoint(tensors)):
            raise UserError(f"{file} holds no model that EFA can load from a single file. {SUPPORTED}")
        facts = SingleFile.read(file, tensors)
        chosen = cls._for_model(host, tensors, facts.model_class)
        del tensors
        if not hasattr(chosen.stock_class, "from_single_file"):
            raise UserError(
                f"diffusers loads no {host.family} pipeline from a single file. Load the file with "
                f"{host.denoiser_class}.from_single_file, and pass it to from_pretrained as {host.denoiser_name}=."
            )
        kwargs["config"] = kwargs.get("config") or facts.config
        pipe = super(_Loading, chosen).from_single_file(file, **_with_dtype(kwargs, host))  # type: ignore[misc]
        if "scheduler" not in kwargs:
            pipe.scheduler = facts.scheduler_from(pipe.scheduler)
        pipe.register_to_config(_name_or_path=file)
        return pipe

    @classmethod
    def from_pipe(cls, pipeline: Any, **kwargs: Any) -> Any:
        host = host_of(pipeline)
        if "torch_dtype" not in kwargs:
            kwargs["dtype"] = kwargs.get("dtype") or _AS_THEY_ARE  # diffusers would cast the shared models to float32
        source = getattr(pipeline, "stock_class", type(pipeline)).__name__
        chosen = cls._for_model(type(host), pipeline.components, re.sub("Img2Img|Inpaint", "", source))
        pipe = super(_Loading, chosen).from_pipe(pipeline, **kwargs)  # type: ignore[misc]
        pipe._follow(pipeline)
        return pipe

    def to(self, *args: Any, **kwargs: Any) -> Any:
        return self if kwargs.get("dtype") is _AS_THEY_ARE else super().to(*args, **kwargs)  # type: ignore[misc]

    def _follow(self: Any, source: Any) -> None:
        """Take over what was loaded on the pipeline that this one was made from."""
        self.efa_reader = getattr(source, "efa_reader", EFAMixin.efa_reader)
        self.efa_setup = setup = getattr(source, "efa_setup", None)
        if setup and setup.adapter and host_of(self).denoiser is not host_of(source).denoiser:
            self.load_efa(setup.adapter, perception=setup.perception)  # checks that it fits

    @property
    def efa_defaults(self) -> dict[str, Any]:
        """The keywords that the model's folder puts in place of its pipeline class's defaults."""
        return host_of(self).model_defaults()

    @property
    def config(self) -> Any:
        announce(self, fair_class)  # `AutoPipelineFor….from_pipe` reads the config first
        return super().config  # type: ignore[misc]

    def register_to_config(self, **kwargs: Any) -> None:
        super().register_to_config(**kwargs)  # type: ignore[misc]
        if source := source_in(kwargs):
            self._follow(source)

    @classmethod
    def _for_model(cls, host: type[Host], parts: Collection[str], model_class: str | None) -> Any:
        stock_class = host.class_for(cls.stock_class, parts, model_class)
        return cls if stock_class is cls.stock_class else fair_class(stock_class)


class FairDiffusionPipeline(_Loading, EFAMixin, StableDiffusionPipeline):
    """Text to image with EFA, for Stable Diffusion 1.x and 2.x. Any other model loads as its own class's fair twin."""


class FairDiffusionXLPipeline(_Loading, EFAMixin, StableDiffusionXLPipeline):
    """Text to image with EFA, for SDXL."""


class _MadeOnDemand(type):
    """Of the classes that `fair_class` makes. pickle cannot find them by name."""


def _reduce_class(kind: Any) -> Any:
    return (fair_class, (kind.stock_class,)) if EFAMixin in kind.__bases__ else kind.__qualname__


copyreg.pickle(_MadeOnDemand, _reduce_class)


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
    return _MadeOnDemand(name, (_Loading, EFAMixin, stock_class), {"__module__": __name__})


def make_fair(pipe: Any) -> Any:
    """A fair twin of a pipeline object. They share their models and offloading; `pipe` itself stays as it is."""
    twin_class = fair_class(pipe.__class__)
    twin = copy.copy(pipe)
    twin.__class__ = twin_class
    twin.scheduler = copy.deepcopy(pipe.scheduler)  # it holds a running call's state
    return twin
