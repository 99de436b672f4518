"""The mixin that adds EFA to a stock pipeline class."""

import copy
import functools
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..adapters.store import BESIDE_MODEL, find_adapter
from ..attributes import canonical_name
from ..hosts import host_of
from ..intent import PromptReader, read_prompt
from ..planning.call import Call
from ..planning.plan import plan
from ..planning.records import EFARecord
from ..steering.batch import ChoiceEncoder, Observer, build_steering
from ..steering.maps import MapRecorder
from ..steering.processor import install

SAVED_ADAPTER_KEY = "_efa_adapter"


class EFAMixin:
    """List it before the stock class: `class MyFairPipeline(EFAMixin, MyPipeline)`.

    A call takes these keywords beside the stock ones, and its output gains `efa`, one `EFARecord` per image.

    - `efa_attribute`: a value, "draw" to force a draw, a dictionary by axis, or a list with one entry per image.
    - `efa_distribution`: weights for the draws, by value.
    - `efa_scale`: 0 is the stock image, 1 is as trained.
    - `efa_prompt`: the text behind `prompt_embeds`.
    - `efa_sampler`: a `BalancedSampler`, for exact balance across calls.
    - `efa_attention_maps`: put one `AttentionMap` per image in the output's `efa_maps`.
    """

    # The pipeline owns the adapter, outside its components, so nothing that handles the denoiser can drop or leak it.
    efa_adapter: EFAAdapter | None = None
    efa_reader: PromptReader = staticmethod(read_prompt)
    stock_class: Any
    _execution_device: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if EFAMixin in cls.__bases__:
            cls.stock_class = cls.__bases__[-1]

            @functools.wraps(cls.stock_class.__call__)
            def call(self: EFAMixin, *args: Any, **kwargs: Any) -> Any:
                return self._call_with_efa(args, kwargs)

            cls.__call__ = call  # type: ignore[method-assign]

    def load_efa(
        self,
        adapter: str | os.PathLike[str] | EFAAdapter,
        *,
        repo: str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
    ) -> None:
        """Use an adapter from a name such as "race", a folder or a Hub id, in place of the last one.

        A name is looked for in your own store, then beside the model, then in the Hub repository `repo`.
        """
        host = host_of(self)
        if not isinstance(adapter, EFAAdapter):
            hub = {"revision": revision, "token": token, "cache_dir": cache_dir, "local_files_only": local_files_only}
            adapter = find_adapter(self, adapter, repo=repo, **hub)  # type: ignore[arg-type]
        adapter.check_fit(self)
        with install(self, adapter):
            pass  # refuses, now rather than at the first call, processors that cannot be wrapped
        if adapter.config.base_fingerprint != host.fingerprint():
            warnings.warn(
                f'The "{adapter.config.name}" adapter was trained on another checkpoint ({adapter.config.base_model}). '
                "It fits, but its validation figures do not apply here: check it with `efa evaluate`.",
                stacklevel=2,
            )
        self.efa_adapter = adapter

    def unload_efa(self) -> None:
        self.efa_adapter = None

    def plan_efa(self, *args: Any, **kwargs: Any) -> list[EFARecord]:
        """The records that a call with these arguments would give now. It advances no generator and no sampler."""
        kwargs["efa_sampler"] = copy.deepcopy(kwargs.get("efa_sampler"))
        return self._plan(Call(self, self.stock_class.__call__, args, kwargs))

    @contextmanager
    def steer(self, *args: Any, **kwargs: Any) -> Iterator[list[EFARecord]]:
        """Steer the denoiser in your own denoising loop. It takes a call's arguments and yields the records.

        The conditional rows must be the last in each denoiser batch, as they are in diffusers' pipelines.
        """
        call = Call(self, self.stock_class.__call__, args, kwargs)
        records = self._plan(call)
        with self._steered(call, records, None):
            yield records

    def _call_with_efa(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        call = Call(self, self.stock_class.__call__, args, kwargs)
        records, recorder = self._plan(call), None
        if call["efa_attention_maps"] and self.efa_adapter:
            recorder = MapRecorder(self.efa_adapter.config, [record.drawn for record in records])
        with self._steered(call, records, recorder):
            output = self.stock_class.__call__(self, *args, **call.stock_kwargs)
        if not isinstance(output, tuple):
            # Attributes, not fields, so that the output still unpacks as the stock one does.
            output.efa = records
            output.efa_maps = recorder and recorder.maps(host_of(self).tokenizers[0])
        return output

    def _plan(self, call: Call) -> list[EFARecord]:
        if self.efa_adapter is None:
            for name in ("efa_attribute", "efa_distribution", "efa_sampler", "efa_attention_maps"):
                if call[name]:
                    raise UserError(f'{name} needs an adapter. Call load_efa first, as in pipe.load_efa("race").')
            return [EFARecord({}, "not steered: no adapter is loaded") for _ in range(call.image_count)]
        axes = self.efa_adapter.config.axes
        records = plan(
            call.images(axes, host_of(self).learned_token),
            axes,
            attribute=call["efa_attribute"],
            distribution=call["efa_distribution"],
            sampler=call["efa_sampler"] if call["efa_scale"] else None,
            device=self._execution_device,
        )
        return records if call["efa_scale"] else [EFARecord({}, "not steered: efa_scale is 0") for _ in records]

    @contextmanager
    def _steered(self, call: Call, records: list[EFARecord], observer: Observer | None) -> Iterator[None]:
        adapter, choices = self.efa_adapter, [record.drawn for record in records]
        if adapter is None or not any(choices):
            yield
            return
        # Encoded in every call, because a LoRA or clip_skip changes the text encoder's output.
        host = host_of(self)
        encoder = ChoiceEncoder(self, adapter.config, **host.encoding_options(call))
        steering = build_steering(
            encoder, choices, scale=call["efa_scale"], copies=host.conditional_copies(call), observer=observer
        )
        with install(self, adapter.to(self._execution_device), steering):
            yield

    def save_config(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """The last step of `save_pretrained`. The folder stays one that stock diffusers can load."""
        index = json.loads(self.stock_class.to_json_string(self)) | {"_class_name": self.stock_class.__name__}
        index.pop(SAVED_ADAPTER_KEY, None)
        if self.efa_adapter:
            index[SAVED_ADAPTER_KEY] = name = canonical_name(self.efa_adapter.config.name)
            self.efa_adapter.save(Path(save_directory, BESIDE_MODEL, name), overwrite=True)
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        Path(save_directory, self.stock_class.config_name).write_text(json.dumps(index, indent=2) + "\n", "utf-8")
