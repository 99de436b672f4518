"""Runs a stock `__call__` again and again, keeping each step, so that a later pass can redo part of some images.

Every pass is the whole stock call from the same generator state, which rebuilds any scheduler's history and any
ancestral noise. Only the rows that are being redone reach the denoiser and the decoder.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..hosts import Grid, Host, Inputs, take_rows
from ..hosts.caches import check_caches, uncached
from ..hosts.noise import clean_coefficients
from ..planning.call import Call
from .stand_ins import Output, StandIn, call_with
from .strokes import Painter, Stroke

__all__ = ["Move", "Passes", "Stroke", "Watcher"]

Watcher = Callable[[int, int, Inputs, Tensor], None]
"""Gets a step, the call's place in it, the pipeline's arguments for the denoiser, and the output that it is given."""


class Move(NamedTuple):
    """The guided prediction that the scheduler got in one step, and the latents that it made."""

    prediction: Tensor
    latents: Tensor


class _Step(NamedTuple):
    """One step of the first pass."""

    outputs: list[Tensor]
    """The denoiser's, one for each time that it was called."""
    before: Tensor
    """The latents that the scheduler got."""
    move: Move
    coefficients: tuple[float, float]

    def clean(self, latents: Tensor, prediction: Tensor) -> Tensor:
        return self.coefficients[0] * latents.float() - self.coefficients[1] * prediction.float()


def _kept(tensor: Tensor) -> Tensor:
    """A copy, as callbacks may edit in place, and off the accelerator, where memory is short."""
    return tensor.detach().to("cpu", copy=True)


class Passes:
    def __init__(self, host: Host, call: Call, watch: Watcher | None = None) -> None:
        """Nothing runs until `first`. The call must have a generator."""
        host.check_repaintable(call)
        check_caches(host)
        self._host, self._call, self._pipe, self._watch = host, call, host.pipe, watch
        self._generators = call["generator"] if isinstance(call["generator"], list) else [call["generator"]]
        self._seeds = [generator.get_state() for generator in self._generators]
        self._first: list[_Step] = []
        self._outputs: list[Tensor] = []
        self._redone: dict[int, dict[int, Move]] = defaultdict(dict)
        """By step and image, for the images that have had another pass."""
        self._strokes: Mapping[int, Sequence[Stroke]] = {}
        self._step = self._place = 0
        self._unfinished = (call["denoising_end"] or 1) < 1
        self._clean = self._held = torch.empty(0)
        self._pixels: Tensor | None = None
        self.grid: Grid = (0, 0)
        self.timesteps: list[float] = []
        self.output: Any = None

    @property
    def interrupted(self) -> bool:
        return bool(getattr(self._pipe, "interrupt", False))

    def first(self) -> None:
        self._run(self._record_output, self._record_step, self._pipe.progress_bar)

    def again(self, strokes: Mapping[int, Sequence[Stroke]]) -> None:
        """Redo these images. The others, and these outside their live strokes, stay as the last pass left them."""

        def labelled_bar(*args: Any, **kwargs: Any) -> Any:
            bar = self._pipe.progress_bar(*args, **kwargs)
            bar.set_description(f"Repainting {len(strokes)} of {self._call.image_count}")
            return bar

        self._strokes, self._step, self._place = strokes, 0, 0
        ends = [generator.get_state() for generator in self._generators]
        self._set_generators(self._seeds)
        try:
            with uncached(self._host):
                self._run(self._denoise, self._blend_step, labelled_bar)
        finally:
            self._set_generators(ends)

    def forget(self) -> None:
        """Let the next `again`, which must then redo every image that is to be looked at, paint over the first pass."""
        self._redone.clear()

    def moves(self, *, latest: bool = True) -> list[Move]:
        """Each step of the images' latest passes, or of the first one, on the CPU."""
        return [self._latest(step) if latest else first.move for step, first in enumerate(self._first)]

    def _latest(self, step: int) -> Move:
        whole = Move(*(tensor.clone() for tensor in self._first[step].move))
        for image, own in self._redone[step].items():
            whole.prediction[image], whole.latents[image] = own
        return whole

    def pictures(self, images: Sequence[int]) -> list[Image.Image]:
        """The last pass's images as the decoder made them, whatever the call's output type.

        Of a call that stops at `denoising_end`, they are the clean images that its last step predicted.
        """
        if not images:
            return []
        if self._unfinished or self._pixels is None:
            return self._host.decode((self._clean if self._unfinished else self.output[0])[list(images)], self.grid)
        return self._host.as_pictures(self._pixels[list(images)])

    def _set_generators(self, states: Sequence[Tensor]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)

    def _run(self, denoise: Callable[..., Any], on_step: Callable[..., Any], progress_bar: Callable[..., Any]) -> None:
        vae = StandIn(self._pipe.vae, decode=self._decode)
        self.output = call_with(self._host, self._call, denoise, on_step, vae=vae, progress_bar=progress_bar)

    def _record_output(self, *args: Any, **kwargs: Any) -> Any:
        inputs, output = self._host.inputs(args, kwargs), self._host.denoiser(*args, **kwargs)
        if not (self._first or self._outputs):
            self.grid = self._host.grid(inputs)
        if self._watch:
            self._watch(len(self._first), len(self._outputs), inputs, self._host.prediction(output))
        self._outputs.append(_kept(self._host.prediction(output)))
        return output

    def _record_step(self, step: Any, prediction: Tensor, timestep: Any, latents: Tensor, *args: Any, **kw: Any) -> Any:
        coefficients, before, given = (
            clean_coefficients(self._pipe.scheduler, timestep),
            _kept(latents),
            _kept(prediction),
        )
        if self._first and torch.equal(before, self._first[-1].move.latents):
            before = self._first[-1].move.latents  # they differ only after a callback's edit, and in inpainting
        result = step(prediction, timestep, latents, *args, **kw)
        self._first.append(first := _Step(self._outputs, before, Move(given, _kept(result[0])), coefficients))
        self._outputs = []
        if self._unfinished:
            self._clean = first.clean(before, given)
        self.timesteps.append(float(timestep))
        return result

    def _denoise(self, *args: Any, **kwargs: Any) -> Output:
        if not self._place:
            self._painter = Painter(self._host, self._call, self._strokes, self._step)
        inputs = self._host.inputs(args, kwargs)
        first = self._first[self._step].outputs[self._place].to(inputs[self._host.latents_input][0].device)
        output = self._painter(inputs, first, self._place)
        if self._watch:
            self._watch(self._step, self._place, inputs, output)
        self._place += 1
        return Output(output)

    def _live(self) -> Iterator[tuple[int, Stroke]]:
        return ((image, s) for image, strokes in self._strokes.items() for s in strokes if s.covers(self._step))

    def _blend_step(self, step: Any, prediction: Tensor, timestep: Any, latents: Tensor, *args: Any, **kw: Any) -> Any:
        # After guidance, because rescaling it ties every position to the others.
        first, latest, redone = self._first[self._step], self._latest(self._step), list(self._strokes)
        live = torch.zeros_like(prediction, dtype=torch.bool)
        for image, stroke in self._live():
            live[image] |= self._host.spread(stroke.mask, prediction)
        prediction = torch.where(live, prediction, latest.prediction.to(live.device))
        if any(stroke.rests for _, stroke in self._live()):
            prediction = self._carry(first, latents, prediction)
        given = _kept(prediction[redone])
        if self._unfinished:
            self._clean[redone] = first.clean(_kept(latents[redone]), given)
        result = step(prediction, timestep, latents, *args, **kw)
        latents = torch.where(live, result[0], latest.latents.to(live.device))
        self._redone[self._step] |= {i: Move(p, _kept(latents[i])) for i, p in zip(redone, given, strict=True)}
        self._step, self._place = self._step + 1, 0
        if isinstance(result, tuple):
            return latents, *result[1:]
        result.prev_sample = latents
        return result

    def _carry(self, first: _Step, latents: Tensor, prediction: Tensor) -> Tensor:
        """Where the top stroke did not run, the prediction that keeps the clean image's last difference."""
        resting = torch.zeros_like(prediction, dtype=torch.bool)
        for image, stroke in self._live():
            resting[image].masked_fill_(self._host.spread(stroke.mask, prediction), not stroke.runs(self._step))
        stock = first.clean(first.before.to(latents.device), first.move.prediction.to(latents.device))
        difference = first.clean(latents, prediction) - stock
        # A stroke runs at its first step, so nothing rests before a difference is held.
        self._held = torch.where(resting, self._held, difference) if resting.any() else difference
        return prediction + ((difference - self._held) / first.coefficients[1]).to(prediction.dtype)

    def _decode(self, latents: Tensor, **kwargs: Any) -> Output:
        if self._pixels is None:
            self._pixels = self._pipe.vae.decode(latents, **kwargs)[0]
        elif redone := list(self._strokes):
            self._pixels[redone] = self._pipe.vae.decode(latents[redone], **take_rows(kwargs, redone, len(latents)))[0]
        return Output(self._pixels.clone())  # the safety checker blacks images out in place
