"""Makes the default recipe's data: repainted paths, and the adapter's own paths from the same noise."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..adapters.start import steps_before
from ..attributes import Choice
from ..hosts import host_of
from ..perception.base import Sighting
from ..perception.labels import is_sure
from ..pipelines.execution import adapter_installed, plan_call
from ..pipelines.setup import Setup
from ..planning.call import Call
from ..runs.caching import Record
from ..steering.masks import territories
from ..steering.repainting import Repainter
from ..steering.tries import Try
from ..steering.words import held_still, worded_prompt
from .paths import RecordedPasses, Steps
from .recipe import TrainingJob
from .samplers import Sampling
from .subjects import Subject

_WEIGHTS = (1.0, 1.5, 2.0)
"""Of each try. All start where the adapter does, which cannot tell what a later try would have been for."""


def repainted(job: TrainingJob, sampling: Sampling, subjects: Sequence[Subject]) -> list[Record]:
    """Each subject's path as repainting leaves it. It is `usable` if the judge finds that it came out as asked."""
    pipe, axes, shares = sampling.pipe, job.adapter.config.axes, sampling.signal_shares()
    host, call, pipe.efa_setup = host_of(pipe), _call(sampling, subjects), Setup(axes, None, job.perception)
    # Fully guided, because the adapter will have no stock image to borrow guidance from. And for everybody: taught to
    # leave alone those who already show a value, it also leaves alone some who do not.
    start = float(shares[steps_before(job.starts[0], shares)])
    tries = [Try(start, weight, guided_until=1.0, everybody=weight == _WEIGHTS[0]) for weight in _WEIGHTS]
    with host.lock:
        repainter = Repainter(host, call, plan_call(pipe, call), axes, job.perception, tries)
        repainter.passes = passes = RecordedPasses(host, call)
        passes.first()
        before = _look(job, passes)
        repainter.finish()
        after = _look(job, passes)
    records = []
    for image, (subject, stock, result) in enumerate(zip(subjects, before, after, strict=True)):
        path = _steered_part(job, passes.paths[image])
        mask = territories(stock.mask[None], passes.grid)[0] if stock else torch.zeros(passes.grid, dtype=torch.bool)
        usable = _came_out(subject.choice, stock, result) if subject.peopled else stock is None
        notes: dict[str, Any] = {"found": stock is not None, "usable": usable, "steps": len(path.latents)}
        if subject.peopled and stock and image in passes.weights:  # a blocked image is not repainted
            words = worded_prompt(
                subject.prompt, subject.choice, held_still(stock.labels, axes), axes, pipe.efa_reader, host
            )
            notes |= {"words": words, "weight": passes.weights[image]}
        records.append((_examples(path, path.clean, mask) | {"clean": path.clean}, notes))
    return records


def walked(
    job: TrainingJob, sampling: Sampling, subjects: Sequence[Subject], lessons: Sequence[Record]
) -> list[Record]:
    """The adapter's own paths. Wherever it has strayed to, its goal is what repainting would do from there."""
    pipe, axes = sampling.pipe, job.adapter.config.axes
    host, call, pipe.efa_setup = host_of(pipe), _call(sampling, subjects), Setup(axes, job.adapter, job.perception)
    with host.lock, adapter_installed(pipe, call, plan_call(pipe, call), None):
        passes = RecordedPasses(host, call)
        passes.first()
    records = []
    for image, (subject, lesson, result) in enumerate(zip(subjects, lessons, _look(job, passes), strict=True)):
        path = _steered_part(job, passes.paths[image])
        notes = {"hit": _shows(subject.choice, result), "usable": True, "steps": len(path.latents)}
        records.append((_examples(path, _repainted_from(job, path, subject, lesson), lesson[0]["mask"]), notes))
    return records


@torch.no_grad()
def _repainted_from(job: TrainingJob, path: Steps, subject: Subject, lesson: Record) -> Tensor:
    """Each step's clean image: the words' inside the person, and the lesson's, which is the stock one, elsewhere."""
    tensors, notes = lesson
    if "words" not in notes:
        return tensors["clean"]

    def predicted(prompt: str) -> Tensor:
        parts = zip(*(column.split(job.step_batcher.size) for column in (path.latents, path.timesteps)), strict=True)
        return torch.cat([job.denoiser(latents, times, [prompt] * len(times)).cpu() for latents, times in parts])

    worded = predicted(notes["words"])
    if notes["weight"] != 1:
        worded = predicted(subject.prompt).lerp(worded, notes["weight"])
    clean = path.base - path.gain.view(-1, *[1] * (worded.ndim - 1)) * worded
    return torch.where(job.denoiser.host.spread(tensors["mask"], clean), clean, tensors["clean"])


def _call(sampling: Sampling, subjects: Sequence[Subject]) -> Call:
    return sampling.call(
        [subject.prompt for subject in subjects],
        generator=[torch.Generator().manual_seed(subject.seed) for subject in subjects],
        efa_attribute=[subject.choice for subject in subjects],
        efa_check=False,
    )


def _look(job: TrainingJob, passes: RecordedPasses) -> list[Sighting | None]:
    return job.perception.look(passes.pictures(list(passes.paths)), job.adapter.config.axes)


def _shows(choice: Choice, sighting: Sighting | None) -> bool:
    return sighting is not None and choice.items() <= sighting.labels.items()


def _came_out(choice: Choice, stock: Sighting | None, result: Sighting | None) -> bool:
    """The values show, and nothing else that the judge is sure of has changed."""
    if stock is None or result is None:
        return False
    pairs = [(label, result.labels[name]) for name, label in stock.labels.items() if name not in choice]
    return _shows(choice, result) and not any(was != now and is_sure(was) and is_sure(now) for was, now in pairs)


def _steered_part(job: TrainingJob, path: Steps) -> Steps:
    return Steps(*(column[steps_before(job.starts[0], path.signal) :] for column in path))


def _examples(path: Steps, wanted: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """The error of a conditional prediction c is goal − gain × c."""
    # Errors in the clean image are largest at high noise, where they move the path least.
    weight = path.signal.sqrt()
    goals = (path.base - wanted) * weight.view(-1, *[1] * (wanted.ndim - 1))
    return {
        "latents": path.latents,
        "timesteps": path.timesteps,
        "goals": goals,
        "gains": path.gain * weight,
        "mask": mask,
    }
