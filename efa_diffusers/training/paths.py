"""Records the sampling paths that the stock pipeline walks, with whatever scheduler and denoiser it has."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..hosts import Host, Inputs
from ..hosts.noise import clean_coefficients
from ..planning.call import Call
from ..steering.passes import Passes, Stroke


class Steps(NamedTuple):
    """Each tensor has a row for each step. A conditional prediction c makes the guided clean image base − gain × c."""

    latents: Tensor
    timesteps: Tensor
    """These two are as the denoiser got them."""
    signal: Tensor
    """The clean image's share of the latents' variance."""
    base: Tensor
    gain: Tensor
    clean: Tensor
    """The clean image that the scheduler was given."""


class RecordedPasses(Passes):
    """Keeps each image's latest path. The pipeline's scheduler must be in no other use."""

    def __init__(self, host: Host, call: Call) -> None:
        super().__init__(host, call, self._note_denoiser)
        self.paths: dict[int, Steps] = {}
        self.weights: dict[int, float] = {}
        """Of the words, in each repainted image's last try."""
        self._inputs: Inputs = {}
        self._unconditional: Tensor | None = None

    def first(self) -> None:
        with self._recording(range(self._call.image_count)):
            super().first()

    def again(self, strokes: Mapping[int, Sequence[Stroke]]) -> None:
        self.weights |= {image: own[0].weight for image, own in strokes.items()}
        with self._recording(strokes):
            super().again(strokes)

    def _note_denoiser(self, _step: int, place: int, inputs: Inputs, output: Tensor) -> None:
        blocks = output.unflatten(0, (-1, self._call.image_count))
        if place == 0:
            self._inputs, self._unconditional = inputs, None
        if 0 not in self._host.conditional_blocks(self._call, len(blocks), place):
            self._unconditional = blocks[0]

    @contextmanager
    def _recording(self, images: Iterable[int]) -> Iterator[None]:
        """Only the scheduler sees the prediction as guidance and repainting leave it."""
        scheduler, step, steps = self._pipe.scheduler, self._pipe.scheduler.step, []

        @functools.wraps(step)
        def noting(prediction: Tensor, timestep: Any, latents: Tensor, *args: Any, **kwargs: Any) -> Any:
            steps.append(self._describe(prediction.float(), timestep, latents.float()))
            return step(prediction, timestep, latents, *args, **kwargs)

        scheduler.step = noting
        try:
            yield
        finally:
            del scheduler.step
        columns = [torch.stack(column, 1) for column in zip(*steps, strict=True)]
        self.paths |= {image: Steps(*(column[image] for column in columns)) for image in images}

    def _describe(self, prediction: Tensor, timestep: Any, latents: Tensor) -> list[Tensor]:
        """One step of every image."""
        host, count = self._host, len(latents)
        a, b = clean_coefficients(self._pipe.scheduler, timestep)
        base, guidance = a * latents, 1.0
        if self._unconditional is not None:
            guidance = self._call["true_cfg_scale"] or self._call["guidance_scale"]
            base = base + b * (guidance - 1) * self._unconditional[:, : latents.shape[1]].float()
        step = Steps(
            latents=self._inputs[host.latents_input][:count],
            timesteps=torch.as_tensor(self._inputs["timestep"]).float().flatten()[:1].expand(count),
            signal=host.signal_share([float(timestep)]).expand(count),
            base=base,
            gain=torch.full((count,), b * guidance),
            clean=a * latents - b * prediction,
        )
        return [tensor.to("cpu", copy=True) for tensor in step]
