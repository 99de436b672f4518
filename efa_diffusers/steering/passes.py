"""Runs a stock `__call__` again and again, keeping each step, so that a later pass can redo part of some images.

Every pass is the whole stock call from the same generator state, which rebuilds any scheduler's history and any
ancestral noise. Only the rows that are being redone reach the denoiser and the decoder.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..hosts import Host, take_rows
from ..planning.call import Call
from .stand_ins import StandIn, view_of


@dataclass(frozen=True, kw_only=True)
class Stroke:
    """How one image is redone."""

    start: int
    """Steps before this one are the first pass's."""
    mask: Tensor
    """[height, width] on the latent grid. Outside it, every step is the first pass's."""
    text: Mapping[str, Tensor]
    """The embeddings to follow, in place of the call's own."""
    weight: float = 1.0
    """Above 1, the prediction also moves away from the call's own prompt, for a third row in each guided step."""
    guided_until: int
    """From this step on, only the conditional half of guidance runs, and it is guided as the first pass was."""


class _Step(NamedTuple):
    """The guided prediction that the scheduler got, and the latents that it made."""

    prediction: Tensor
    latents: Tensor


class _Output(NamedTuple):
    """What a model returns, with `return_dict` or without."""

    sample: Tensor


class Passes:
    def __init__(self, host: Host, call: Call) -> None:
        """Nothing runs until `first`. The call must have a generator."""
        self._host, self._call, self._pipe = host, call, host.pipe
        self._generators = call["generator"] if isinstance(call["generator"], list) else [call["generator"]]
        self._seeds = [generator.get_state() for generator in self._generators]
        self._first: list[_Step] = []
        self._latest: list[_Step] = []
        self._outputs: list[Tensor] = []
        self._strokes: Mapping[int, Stroke] = {}
        self._step = 0
        self._pixels: Tensor | None = None
        self.timesteps: list[float] = []
        self.output: Any = None

    @property
    def grid(self) -> tuple[int, int]:
        return self._first[0].latents.shape[-2], self._first[0].latents.shape[-1]

    @property
    def interrupted(self) -> bool:
        return bool(getattr(self._pipe, "interrupt", False))

    def first(self) -> None:
        self._run(
            StandIn(self._host.denoiser, __call__=self._record_output), self._record_step, self._pipe.progress_bar
        )
        self._latest = list(self._first)

    def again(self, strokes: Mapping[int, Stroke]) -> None:
        """Redo these images. The others stay as the last pass left them."""

        def labelled_bar(*args: Any, **kwargs: Any) -> Any:
            bar = self._pipe.progress_bar(*args, **kwargs)
            bar.set_description(f"Repainting {len(strokes)} of {self._call.image_count}")
            return bar

        self._strokes, self._step = strokes, 0
        ends = [generator.get_state() for generator in self._generators]
        self._set_generators(self._seeds)
        try:
            self._run(StandIn(self._host.denoiser, __call__=self._denoise), self._blend_step, labelled_bar)
        finally:
            self._set_generators(ends)

    def pictures(self, images: Sequence[int]) -> list[Image.Image]:
        """The last pass's images as the decoder made them, whatever the call's output type."""
        if not images:
            return []
        if self._pixels is None:
            return self._host.decode(self.output[0][list(images)])
        return self._host.as_pictures(self._pixels[list(images)])

    def _set_generators(self, states: Sequence[Tensor]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)

    def _run(self, denoiser: Any, on_step: Callable[..., Any], progress_bar: Callable[..., Any]) -> None:
        pipe, step = self._pipe, self._pipe.scheduler.step
        parts = {
            self._host.denoiser_name: denoiser,
            # Pipelines read the signature of `step` to see whether it takes a generator.
            "scheduler": StandIn(pipe.scheduler, step=functools.wraps(step)(functools.partial(on_step, step))),
            "vae": StandIn(pipe.vae, decode=self._decode),
            "progress_bar": progress_bar,
            "maybe_free_model_hooks": pipe.maybe_free_model_hooks,
        }
        keywords = dict(self._call.stock_kwargs)
        if callback := keywords.get("callback_on_step_end"):
            keywords["callback_on_step_end"] = StandIn(callback, __call__=lambda _, *rest: callback(pipe, *rest))
        self.output = pipe.stock_class.__call__(view_of(pipe, parts), **keywords)

    def _record_output(self, *args: Any, **kwargs: Any) -> Any:
        output = self._host.denoiser(*args, **kwargs)
        self._outputs.append(output[0].clone())
        return output

    def _record_step(self, step: Callable[..., Any], prediction: Tensor, timestep: Any, *args: Any, **kw: Any) -> Any:
        result = step(prediction, timestep, *args, **kw)
        self._first.append(_Step(prediction.clone(), result[0].clone()))  # callbacks may edit them in place
        self.timesteps.append(float(timestep))
        return result

    def _live(self) -> dict[int, Stroke]:
        return {image: stroke for image, stroke in self._strokes.items() if stroke.start <= self._step}

    def _blend_step(self, step: Callable[..., Any], prediction: Tensor, *args: Any, **kwargs: Any) -> Any:
        # After guidance, because rescaling it ties every position to the others.
        live = torch.zeros_like(prediction[:, :1], dtype=torch.bool)
        for image, stroke in self._live().items():
            live[image] = stroke.mask
        redone, first, latest = list(self._strokes), self._first[self._step], self._latest[self._step]
        kept = _Step(*(tensor.clone() for tensor in latest))
        kept.prediction[redone], kept.latents[redone] = first.prediction[redone], first.latents[redone]
        prediction = torch.where(live, prediction, kept.prediction)
        result = step(prediction, *args, **kwargs)
        latents = torch.where(live, result[0], kept.latents)
        self._latest[self._step] = _Step(prediction, latents.clone())
        self._step += 1
        if isinstance(result, tuple):
            return latents, *result[1:]
        result.prev_sample = latents
        return result

    def _denoise(self, *args: Any, **kwargs: Any) -> _Output:
        first = self._outputs[self._step].unflatten(0, (-1, self._call.image_count))  # [blocks, images, ...]
        output, predict = first.clone(), functools.partial(self._host.predict, self._call, args, kwargs)
        for guided in (True, False):
            strokes = {i: stroke for i, stroke in self._live().items() if (self._step < stroke.guided_until) == guided}
            if not strokes:
                continue
            images = list(strokes)
            blocks = predict(images, [stroke.text for stroke in strokes.values()], guided=guided)
            weights = [stroke.weight if guided else min(1.0, stroke.weight) for stroke in strokes.values()]
            if mixed := [place for place, weight in enumerate(weights) if weight != 1]:
                plain = predict([images[place] for place in mixed], None, guided=False)
                weight = plain.new_tensor(weights)[mixed].view(-1, *[1] * (plain.ndim - 2))
                blocks[-len(plain) :, mixed] = plain.lerp(blocks[-len(plain) :, mixed], weight)
            whole = len(blocks) == len(first)
            output[:, images] = blocks if whole else first[:, images] + (blocks - first[-1:, images])
        return _Output(output.flatten(0, 1))

    def _decode(self, latents: Tensor, **kwargs: Any) -> _Output:
        if self._pixels is None:
            self._pixels = self._pipe.vae.decode(latents, **kwargs)[0]
        else:
            redone = list(self._strokes)
            self._pixels[redone] = self._pipe.vae.decode(latents[redone], **take_rows(kwargs, redone, len(latents)))[0]
        return _Output(self._pixels.clone())  # the safety checker blacks images out in place
