"""The mixin that adds EFA to a stock pipeline class."""

import copy
import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..hosts import host_of
from ..intent import PromptReader, read_prompt
from ..perception import Perception, PerceptionSettings
from ..planning.call import Call
from ..planning.randomness import borrowed_generator
from ..planning.records import EFARecord
from ..steering.processor import uninstalled
from .execution import adapter_installed, carry_out, plan_call
from .saving import save_index
from .settings import MethodChoice
from .setup import Setup, Source, make_setup


class EFAMixin:
    """List it before the stock class: `class MyFairPipeline(EFAMixin, MyPipeline)`.

    If that class has a `__call__` of its own, `super().__call__` is the fair call. A call takes these keywords beside
    the stock ones, and its output gains `efa`, one `EFARecord` per image.

    - `efa_attribute`: a value, "draw" to force a draw, a dictionary by axis, or a list with one entry per image.
    - `efa_distribution`: weights for the draws, by value.
    - `efa_scale`: 0 is the stock image, and 1 is full strength.
    - `efa_check`: with an adapter, True judges the images and repaints the misses, and False never repaints.
    - `efa_prompt`: the text behind `prompt_embeds`.
    - `efa_sampler`: a `BalancedSampler`, for exact balance across calls.
    - `efa_attention_maps`: with an adapter, put one `AttentionMap` per image in the output's `efa_maps`.
    """

    # It lies outside the components, so nothing that handles the denoiser can drop or leak an adapter.
    efa_setup: Setup | None = None
    efa_reader: PromptReader = staticmethod(read_prompt)
    stock_class: Any
    _execution_device: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if EFAMixin not in cls.__bases__:
            return
        cls.stock_class = cls.__bases__[-1]
        if "__call__" not in vars(cls):

            @functools.wraps(cls.stock_class.__call__)
            def call(self: EFAMixin, *args: Any, **kwargs: Any) -> Any:
                return EFAMixin.__call__(self, *args, **kwargs)

            cls.__call__ = call  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = Call(self, args, kwargs)
        with host_of(self).lock, ExitStack() as stack:
            if self.efa_setup and "generator" in call and call["generator"] is None:
                call = call.with_generator(stack.enter_context(borrowed_generator(self._execution_device)))
            return carry_out(self, call)

    @property
    def efa_adapter(self) -> EFAAdapter | None:
        """None when nothing is loaded, and when the pipeline repaints."""
        return self.efa_setup.adapter if self.efa_setup else None

    def load_efa(
        self,
        adapter: Source,
        *,
        method: MethodChoice = "auto",
        perception: Perception | PerceptionSettings | None = None,
        repo: str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
    ) -> None:
        """Balance the people in this pipeline's images from now on, in place of whatever was loaded before.

        Args:
            adapter: Axes (a name such as "race", a .toml file or `Axis` objects), or an adapter, its folder or Hub id.
            method: "auto" uses a trained adapter if there is one, and repaints otherwise. The others insist.
            perception: The judge and segmenter that check and repaint, or the settings that name them. By default, the
                model's own or else pretrained ones, loaded at the first call that needs them.
            repo: A Hub repository to look in, after your own store and the model's folder.
            revision, token, cache_dir, local_files_only: As in `hf_hub_download`, for the adapter.
        """
        host_of(self)
        hub = {"revision": revision, "token": token, "cache_dir": cache_dir, "local_files_only": local_files_only}
        self.efa_setup = make_setup(self, adapter, method, perception, repo=repo, **hub)

    def unload_efa(self) -> None:
        self.efa_setup = None

    def plan_efa(self, *args: Any, **kwargs: Any) -> list[EFARecord]:
        """What a call with these arguments would draw now. It advances no generator and no sampler."""
        kwargs["efa_sampler"] = copy.deepcopy(kwargs.get("efa_sampler"))
        return plan_call(self, Call(self, args, kwargs)).records

    @contextmanager
    def steer(self, *args: Any, **kwargs: Any) -> Iterator[list[EFARecord]]:
        """Steer the denoiser with an adapter in your own loop. It takes a call's arguments and yields the records.

        The conditional rows must be the last in each batch, as they are in diffusers' pipelines.
        """
        if (self.efa_setup and not self.efa_adapter) or kwargs.get("efa_check"):
            raise UserError("Your own loop cannot be checked or repainted. Call the pipeline, or train an adapter.")
        with host_of(self).lock:
            call = Call(self, args, kwargs | {"efa_check": False})
            plan = plan_call(self, call)
            with adapter_installed(self, call, plan, None):
                yield plan.records

    def set_ip_adapter_scale(self, scale: Any) -> None:
        """As stock, and from a callback it also reaches the layers that an adapter is steering."""
        with uninstalled(self):
            self.stock_class.set_ip_adapter_scale(self, scale)

    def save_config(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """The last step of `save_pretrained`. The folder stays one that stock diffusers can load."""
        save_index(self, Path(save_directory))
