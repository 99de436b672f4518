"""Steering with no training: look at each image, and paint its people again where they are not as drawn."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._shared.errors import UserError
from ..attributes import Axis
from ..hosts import Host
from ..hosts.noise import is_flow
from ..perception.base import Perception, Sighting
from ..planning.call import Call
from ..planning.plan import Plan
from ..planning.records import EFARecord
from .masks import match_masks, territories
from .passes import Passes, Stroke
from .subjects import Subject, outcome
from .tries import FLOW_TRIES, GROUP_TRIES, TRIES, Try
from .words import held_still, worded_prompt

BLOCKED = EFARecord.not_steered("the safety checker blocked the image")
_INTERRUPTED = EFARecord.not_steered("the call was interrupted")
_NOBODY = EFARecord.not_steered("the segmenter found nobody in the image")
_TOO_SMALL = EFARecord.not_steered("the people are too small to judge")
_STRANGERS = EFARecord.not_steered("the source image's people are no longer there")


class Repainter:
    """Carries out one call's plan, after the first pass."""

    def __init__(
        self,
        host: Host,
        call: Call,
        plan: Plan,
        axes: Sequence[Axis],
        perception: Perception,
        tries: Sequence[Try] | None = None,
    ) -> None:
        if "generator" not in call:
            raise UserError("Repainting repeats a call, so the pipeline's __call__ must take a generator.")
        if any(record.people and image.prompt is None for record, image in zip(plan.records, plan.images, strict=True)):
            raise UserError("Repainting adds words to the prompt. Pass the text behind prompt_embeds as efa_prompt=.")
        self._host, self._call, self._plan, self._axes, self._perception = host, call, plan, axes, perception
        self._tries = tries or (FLOW_TRIES if is_flow(host.pipe.scheduler) else TRIES)
        self._records = list(plan.records)
        self._subjects: dict[int, list[Subject]] = {}
        self._encode = functools.cache(functools.partial(host.encode, **host.encoding_options(call)))
        self.passes = Passes(host, call)
        self.width = 1
        """Of the call's images, in pixels, once one has been judged."""

    def finish(self, *, trust_adapter: bool = False) -> list[EFARecord]:
        """Check the first pass, repaint its misses, and return what happened. The images are in `passes.output`."""
        methods, undone = ("repaint",) if trust_adapter else ("repaint", "adapter"), {}
        for image, sightings in self._look([i for i, r in enumerate(self._records) if r.method in methods]).items():
            if self._records[image].method == "adapter" and not sightings:
                undone[image] = [self._undoing(image)]
            self._meet(image, sightings)
        tries = {image: self._tries_for(image) for image in self._subjects}
        for number in itertools.count(1):
            attempts = {image: tries[image][number - 1] for image in self._subjects if number <= len(tries[image])}
            misses = {
                image: missed
                for image, attempt in attempts.items()
                if (missed := [each for each in self._subjects[image] if attempt.everybody or each.is_due(number)])
            }
            if not (misses or undone):
                break
            strokes = {image: self._strokes(image, each, attempts[image]) for image, each in misses.items()}
            self.passes.again(undone | strokes)
            undone = {}
            self._check(misses, number)
        for image, subjects in self._subjects.items():
            self._settle(image, subjects)
        return self._records

    def _tries_for(self, image: int) -> list[Try]:
        # Over a source image there are too few steps to skip any.
        tries = GROUP_TRIES if self._plan.is_group(image) and "strength" not in self._call else self._tries
        # With few steps, two tries can be the same.
        return list({(self._start(each.signal), each.weight): each for each in reversed(tries)}.values())[::-1]

    def _look(self, images: Sequence[int]) -> dict[int, list[Sighting]]:
        """Images that are unfinished or blocked get their record here, and are neither judged nor tried again."""
        blocked = self._host.blocked(self.passes.output)
        for image in images:
            if self.passes.interrupted or image in blocked:
                self._records[image] = _INTERRUPTED if self.passes.interrupted else BLOCKED
                self._subjects.pop(image, None)
        images = [image for image in images if self._records[image].people]
        groups = [image for image in images if self._plan.is_group(image)]
        singles = [image for image in images if image not in groups]
        main_people = self._perception.look(self.passes.pictures(singles), self._axes)
        people = self._perception.look_at_people(self.passes.pictures(groups), self._axes)
        found = [[main] if main else [] for main in main_people] + people
        return dict(zip(singles + groups, found, strict=True))

    def _meet(self, image: int, sightings: Sequence[Sighting]) -> None:
        """Hand out the image's values to the people of its first pass."""
        judged = [place for place, each in enumerate(sightings) if each.labels]
        if not judged:
            self._records[image] = replace(_TOO_SMALL, too_small=len(sightings)) if sightings else _NOBODY
            return
        (height, width), values = sightings[0].mask.shape, [self._records[image].drawn]
        self._in_output = functools.partial(self._host.output_box, self._call, size=(width, height))
        self.width = self._in_output((0, 0, width, height))[2]
        if self._plan.is_group(image):
            values = self._plan.cast(image, [sum(sightings[place].box[::2]) / 2 / width for place in judged])
        if not any(values):
            self._records[image] = _STRANGERS
            return
        cells = territories(torch.stack([each.mask for each in sightings]), self.passes.grid)
        self._records[image] = replace(self._records[image], too_small=len(sightings) - len(judged))
        self._subjects[image] = [
            Subject(drawn=drawn, cells=cells[place], first=sightings[place], latest=sightings[place])
            for place, drawn in zip(judged, values, strict=True)
            if drawn
        ]

    def _strokes(self, image: int, subjects: Sequence[Subject], attempt: Try) -> list[Stroke]:
        """People who need the same words share a stroke."""
        alike: dict[tuple[str | None, ...], list[Subject]] = {}
        for subject in subjects:
            alike.setdefault(self._prompts(image, subject), []).append(subject)
        # Over a source image the layout is settled from the start, and the few steps need their full guidance.
        guided_until = len(self._signal) if "strength" in self._call else self._steps_before(attempt.guided_until)
        strokes = []
        for prompts, members in alike.items():
            changes = max(1, *(member.changes for member in members)) if attempt.earlier_for_more_axes else 1
            start = self._start(attempt.signal / math.sqrt(changes))
            strokes.append(
                Stroke(
                    start=start,
                    mask=_union([member.cells for member in members]),
                    text=self._encode(*prompts),
                    weight=attempt.weight * self._call["efa_scale"],
                    guided_until=max(start + 1, guided_until),
                    rests=attempt.rests(range(start, len(self._signal))),
                )
            )
        return strokes

    def _check(self, repainted: Mapping[int, Sequence[Subject]], number: int) -> None:
        for image, sightings in self._look(list(repainted)).items():
            subjects, places = self._subjects[image], [0 if sightings else None]
            if self._plan.is_group(image):
                places = match_masks([each.first.mask for each in subjects], [each.mask for each in sightings])
            for subject, place in zip(subjects, places, strict=True):
                subject.latest = None if place is None else sightings[place]
            for subject in repainted[image]:
                subject.tries = number

    def _settle(self, image: int, subjects: Sequence[Subject]) -> None:
        record = self._records[image]
        what = outcome(subjects, adapted=record.method == "adapter")
        if record.too_small:
            what += f"; {record.too_small} too small to judge"
        if any(subject.tries for subject in subjects):
            record = replace(record, method="repaint")
        people = [subject.person(self._axes) for subject in subjects]
        people = [replace(person, box=self._in_output(person.box)) if person.box else person for person in people]
        self._records[image] = record.checked(people, what)

    def _prompts(self, image: int, subject: Subject) -> tuple[str | None, ...]:
        planned, held = self._plan.images[image], held_still(subject.first.labels, self._axes)
        prompts, reader = [planned.prompt or "", *_given(planned.other_prompts)], self._host.pipe.efa_reader
        return tuple(
            None if each is None else worded_prompt(each, subject.drawn, held, self._axes, reader, self._host)
            for each in prompts
        )

    @functools.cached_property
    def _signal(self) -> Tensor:
        return self._host.signal_share(self.passes.timesteps)

    def _steps_before(self, signal: float) -> int:
        return int((self._signal < signal).sum()) if signal < 1 else len(self._signal)

    def _start(self, signal: float) -> int:
        return max(0, int((self._signal <= signal).sum()) - 1)

    def _undoing(self, image: int) -> Stroke:
        """The stock image, in place of what an adapter made of it."""
        planned, whole = self._plan.images[image], torch.ones(self.passes.grid, dtype=torch.bool)
        text = self._encode(planned.prompt, *_given(planned.other_prompts))
        return Stroke(start=0, mask=whole, text=text, weight=0.0, guided_until=len(self.passes.timesteps))


def _union(masks: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(masks)).any(0)


def _given(prompts: Sequence[str | None]) -> list[str | None]:
    """Up to the last that the call has, since not every host takes them."""
    return [each or None for place, each in enumerate(prompts) if any(prompts[place:])]
