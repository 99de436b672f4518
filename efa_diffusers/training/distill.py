"""The default recipe: learn the sampling path that changes the person and nothing else.

The teacher is repainting, as the pipeline runs it under several samplers and step counts, and only results that the
judge confirms are kept. The adapter learns to give the teacher's clean image of each step from the plain prompt. After
the first round it walks the paths itself, and the words show the way back where it strays (DAgger, Ross et al., 2011).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .._shared.errors import UserError
from .._shared.loop import derive_seed
from ..adapters.start import steps_before
from ..runs.caching import Record, read_record
from ..steering.processor import Switch
from . import lessons
from .recipe import ROUNDS, TrainingJob, attention_outside, require_people
from .samplers import Sampling, training_samplings
from .subjects import Subject, random_subject

_IMAGES, _STEPS = 240, 1080
_ATTENTION_WEIGHT = 0.24
"""Of attention outside the person, beside the loss of an adapter that does nothing."""
_DRIFT_WEIGHT = 0.86
"""Of the absolute error outside the person, beside the words' usual change inside.

A squared error ignores faint changes, and they add up along a path.
"""
_GAUGED_EXAMPLES = 128
_IN_A_ROW = 16
"""So many images have one sampler before the next has its turn, so that they can be made together."""
_USUAL_TRIES = 1.25
"""Guided passes that an image's repainting takes, counting scenery, which needs none, and those that need several."""


class _Path(NamedTuple):
    file: Path
    subject: Subject
    steps: int


class Distillation:
    def __init__(self, job: TrainingJob) -> None:
        settings, axes = job.settings, job.adapter.config.axes
        self._job, self._samplings = job, training_samplings(job.pipe, settings)
        self._subjects = [
            random_subject(axes, derive_seed(settings.seed, i)) for i in range(settings.images or _IMAGES)
        ]
        self.steps, self.starts = settings.steps or _STEPS, job.starts
        self._usable: list[int] = []
        self._paths: list[_Path] = []
        self._usual_change = self._idle_loss = 1.0

    def describe(self) -> dict[str, Any]:
        used = [self._sampling_of(image) for image in range(len(self._subjects))]
        return {
            "images": len(self._subjects),
            "images_confirmed": len(self._usable),
            "sampling_steps": sorted({each.steps for each in used}),
            "schedulers": sorted({type(each.pipe.scheduler).__name__ for each in used}),
        }

    def expected_passes(self) -> int:
        shares = {each: each.signal_shares() for each in self._samplings}
        paths = [shares[self._sampling_of(image)] for image in range(len(self._subjects))]
        steered = sum(len(path) - steps_before(self.starts[0], path) for path in paths)
        guided = 2 * sum(map(len, paths)) + _USUAL_TRIES * steered
        # Each steered step of the adapter's own paths also takes one worded pass.
        examples = self.steps * self._job.examples_a_step + min(_GAUGED_EXAMPLES, len(paths))
        return round(self._job.denoiser.rows_an_image * guided) + steered + examples

    def gather(self, round_number: int) -> float | None:
        if round_number == 0:
            self._gather_lessons()
            return None
        images = self._usable[round_number - 1 :: ROUNDS - 1]  # each lesson is walked once

        def walk(sampling: Sampling, batch: Sequence[int]) -> list[Record]:
            taught = [read_record(self._job.file("repainting", image), ["clean", "mask"]) for image in batch]
            return lessons.walked(self._job, sampling, [self._subjects[image] for image in batch], taught)

        notes = self._add_paths(f"own paths {round_number}", images, walk)
        hits = [note["hit"] for image, note in zip(images, notes, strict=True) if self._subjects[image].peopled]
        return sum(hits) / len(hits) if hits else None

    def _gather_lessons(self) -> None:
        def repaint(sampling: Sampling, batch: Sequence[int]) -> list[Record]:
            return lessons.repainted(self._job, sampling, [self._subjects[image] for image in batch])

        notes = self._add_paths("repainting", range(len(self._subjects)), repaint)
        people = [note for subject, note in zip(self._subjects, notes, strict=True) if subject.peopled]
        require_people(sum(note["found"] for note in people), len(people))
        if not any(note["usable"] for note in people):
            raise UserError(
                f"Repainting gave the drawn value in none of {len(people)} training images, so there is nothing to "
                "learn from. Try more --images or --sampling-steps, or another --judge."
            )
        self._usable = [image for image, note in enumerate(notes) if note["usable"]]
        self._job.denoiser.encode(path.subject.prompt for path in self._paths)
        self._gauge()

    @torch.no_grad()
    def _gauge(self) -> None:
        """How much the words change. Without guidance, or for a small person, it is many times less.

        Fixed weights on the terms that protect the background would then teach the adapter to do nothing.
        """
        paths = [path for path in self._paths if path.subject.peopled][:_GAUGED_EXAMPLES]
        # One at a time, so that a run which resumes with another batch size gets the same.
        found = [self._errors([(path, number % path.steps)])[:2] for number, path in enumerate(paths)]
        error, inside = (torch.cat(column).cpu() for column in zip(*found, strict=True))
        self._usual_change = float((error[inside].square().sum() / inside.sum().clamp(min=1)).sqrt())
        self._idle_loss = float((error.square() * inside).mean())

    def _sampling_of(self, image: int) -> Sampling:
        return self._samplings[image // _IN_A_ROW % len(self._samplings)]

    def _add_paths(
        self, stage: str, images: Sequence[int], make: Callable[[Sampling, Sequence[int]], list[Record]]
    ) -> list[dict[str, Any]]:
        runs = [[image for image in images if self._sampling_of(image) is each] for each in self._samplings]
        self._job.build(stage, runs, lambda batch: make(self._sampling_of(batch[0]), batch))
        files = [self._job.file(stage, image) for image in images]
        notes = [read_record(file, [])[1] for file in files]
        for image, file, note in zip(images, files, notes, strict=True):
            self._paths += [_Path(file, self._subjects[image], note["steps"])] * note["usable"]
        return notes

    def losses(self, switch: Switch, regularisation: float) -> Iterator[Tensor]:
        paths = [self._paths[i] for i in torch.randint(len(self._paths), (self._job.settings.examples_per_step,))]
        examples = [(path, int(torch.randint(path.steps, ()))) for path in paths]
        return self._job.in_parts(examples, partial(self._loss, switch, regularisation))

    def _errors(self, examples: Sequence[tuple[_Path, int]]) -> tuple[Tensor, Tensor, Tensor]:
        """Of the plain prompt's clean images. With them, where the person is: in that layout, and on the grid."""
        denoiser = self._job.denoiser
        columns = zip(*(_read_step(path.file, step) for path, step in examples), strict=True)
        latents, timesteps, goals, gains, masks = (torch.stack(column).to(denoiser.device) for column in columns)
        prediction = denoiser(latents, timesteps, [path.subject.prompt for path, _ in examples])
        error = goals - gains.view(-1, *[1] * (goals.ndim - 1)) * prediction
        return error, torch.stack([denoiser.host.spread(mask, error).expand_as(error[0]) for mask in masks]), masks

    def _loss(self, switch: Switch, regularisation: float, examples: Sequence[tuple[_Path, int]]) -> list[Tensor]:
        attention: list[Tensor] = []
        choices = [path.subject.choice for path, _ in examples]
        self._job.steer(switch, choices, lambda _, layer: attention.append(layer))
        error, inside, masks = self._errors(examples)
        outside = regularisation * (error.square() + _DRIFT_WEIGHT * self._usual_change * error.abs())
        imitation = torch.where(inside, error.square(), outside).mean()
        strays = _ATTENTION_WEIGHT * self._idle_loss * attention_outside(attention, masks[:, None])
        return [imitation + regularisation * strays]


def _read_step(file: Path, step: int) -> list[Tensor]:
    """From the disk, because a large model's paths would fill the memory."""
    with safe_open(file, "pt") as path:
        parts = [path.get_slice(name)[step : step + 1][0] for name in ("latents", "timesteps", "goals", "gains")]
        return [*parts, path.get_tensor("mask")]
