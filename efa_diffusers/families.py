"""The fair twin of each supported pipeline class, and the ways to get one."""

import copy
import functools
import os
import re
from typing import Any

import diffusers
from diffusers import StableDiffusionPipeline, StableDiffusionXLPipeline

from ._shared.errors import UserError
from .host import SUPPORTED, plain_unet
from .pipeline import SAVED_ADAPTER_KEY, EFAMixin
from .store import beside_model

# Every one of these puts the conditional rows last in the UNet's batch. InstructPix2Pix, for one, does not.
_SUPPORTED_CLASS = re.compile(r"StableDiffusion(XL)?(ControlNet(Union)?)?(PAG)?(Img2Img|Inpaint)?Pipeline")
_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


class _Loading:
    """diffusers' three constructors, made to keep the adapter and to refuse what cannot be steered."""

    stock_class: Any

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        model = os.fspath(pretrained_model_name_or_path)
        hub = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        index = cls.stock_class.load_config(model, **hub)
        if "unet" not in index:
            raise UserError(f"{model} is a {index.get('_class_name')}, which has no UNet. {SUPPORTED}")
        chosen = cls._for_family(is_xl="text_encoder_2" in index)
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
        if not any(".input_blocks." in key for key in checkpoint):
            raise UserError(
                f"{file} holds no UNet (it looks like {infer_diffusers_model_type(checkpoint)}). {SUPPORTED}"
            )
        chosen = cls._for_family(is_xl=any(".label_emb." in key for key in checkpoint))
        del checkpoint
        pipe = super(_Loading, chosen).from_single_file(file, **kwargs)  # type: ignore[misc]
        pipe.register_to_config(_name_or_path=file)
        return pipe

    @classmethod
    def from_pipe(cls, pipeline: Any, **kwargs: Any) -> Any:
        unet = plain_unet(getattr(pipeline, "unet", pipeline))
        if "torch_dtype" not in kwargs:
            kwargs.setdefault("dtype", unet.dtype)  # diffusers would cast the shared modules to float32
        chosen = cls._for_family(is_xl=hasattr(pipeline, "text_encoder_2"))
        pipe = super(_Loading, chosen).from_pipe(pipeline, **kwargs)  # type: ignore[misc]
        if isinstance(pipeline, EFAMixin):
            pipe.efa_reader = pipeline.efa_reader
            if pipeline.efa_adapter:
                pipe.load_efa(pipeline.efa_adapter)
        return pipe

    @classmethod
    def _for_family(cls, *, is_xl: bool) -> Any:
        """This class, or its counterpart for the model's family. The wrong one would load, then fail obscurely."""
        name = cls.stock_class.__name__
        if ("XL" in name) == is_xl or not _SUPPORTED_CLASS.fullmatch(name):
            return cls
        counterpart = re.sub("^StableDiffusion(XL)?", "StableDiffusionXL" if is_xl else "StableDiffusion", name)
        if not hasattr(diffusers, counterpart):
            raise UserError(f"{name} cannot run this model, and diffusers has no {counterpart}.")
        return fair_class(getattr(diffusers, counterpart))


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
    caller = next((base for base in stock_class.__mro__ if "__call__" in vars(base)), stock_class)
    if not (_SUPPORTED_CLASS.fullmatch(caller.__name__) and caller.__module__.startswith("diffusers.")):
        raise UserError(
            f"EFA cannot steer {stock_class.__name__}. It works with the text-to-image, img2img, inpainting, "
            f"ControlNet and PAG pipelines. {SUPPORTED}"
        )
    name = "Fair" + stock_class.__name__.removeprefix("Stable")
    return type(name, (_Loading, EFAMixin, stock_class), {"__module__": __name__})


def make_fair(pipe: Any) -> Any:
    """A fair twin of a pipeline object. They share their models and offloading; `pipe` itself stays as it is."""
    twin_class = fair_class(pipe.__class__)
    twin = copy.copy(pipe)
    twin.__class__ = twin_class
    twin.scheduler = copy.deepcopy(pipe.scheduler)  # it holds a running call's state
    return twin
