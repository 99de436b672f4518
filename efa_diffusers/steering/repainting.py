"""Steering with no training: look at each image, and paint the person again where they are not as drawn."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, max_pool2d

from .._shared.errors import UserError
from ..attributes import Axis
from ..hosts import Host
from ..perception.base import Perception, Sighting
from ..perception.labels import is_sure
from ..planning.call import Call
from ..planning.plan import Plan
from ..planning.records import EFARecord, Person
from .passes import Passes, Stroke
from .words import held_still, worded_prompt

BLOCKED = EFARecord.not_steered("the safety checker blocked the image")
_INTERRUPTED = EFARecord.not_steered("the call was interrupted")
_NOBODY = EFARecord.not_steered("the segmenter found nobody in the image")


@dataclass(frozen=True)
class Try:
    signal: float
    """It starts where the signal has this share of the variance. A step's number would not suit other schedules."""
    weight: float = 1.0


TRIES = (Try(0.05), Try(0.012, 1.5), Try(0.004, 2.0))
"""A later start keeps more of the picture. Before the last one, the layout itself is still being decided."""
GUIDED_UNTIL = 0.3
"""From this share of signal on, the person is settled, and the first pass's guidance does for half the work."""
_REACH = 1 / 16
"""How far a mask reaches beyond the person, as a share of the image's side. Hair and shoulders grow."""


def latent_mask(masks: Tensor, grid: tuple[int, int]) -> Tensor:
    """Pixel masks [images, height, width] on the latent grid, widened by at least one cell."""
    cells = max(1, round(_REACH * min(grid)))
    return max_pool2d(adaptive_max_pool2d(masks[:, None].float(), grid), 2 * cells + 1, 1, cells)[:, 0].bool()


class Repainter:
    """Carries out one call's plan, after the first pass."""

    def __init__(self, host: Host, call: Call, plan: Plan, axes: Sequence[Axis], perception: Perception) -> None:
        if "generator" not in call:
            raise UserError("Repainting repeats a call, so the pipeline's __call__ must take a generator.")
        if call["denoising_end"] is not None and call["denoising_end"] < 1:
            raise UserError(
                "With denoising_end the call returns unfinished latents, which the judge cannot check or repaint. "
                "Finish the image in one call, or use an adapter with efa_check=False."
            )
        if any(record.drawn and image.prompt is None for record, image in zip(plan.records, plan.images, strict=True)):
            raise UserError("Repainting adds words to the prompt. Pass the text behind prompt_embeds as efa_prompt=.")
        self._host, self._call, self._plan, self._axes, self._perception = host, call, plan, axes, perception
        self._records = list(plan.records)
        self._encode = functools.cache(functools.partial(host.encode, **host.encoding_options(call)))
        self.passes = Passes(host, call)

    def finish(self) -> list[EFARecord]:
        """Check the first pass, repaint its misses, and return what happened. The images are in `passes.output`."""
        misses, nobody = {}, []
        for image, sighting in self._look([i for i, record in enumerate(self._records) if record.people]).items():
            if sighting is None:
                nobody += [image] * (self._records[image].method == "adapter")
                self._records[image] = _NOBODY
            elif self._shows(image, sighting, surely=True):
                adapted = self._records[image].method == "adapter"
                self._settle(image, sighting, "checked" if adapted else "kept, as the stock image shows it")
            else:
                misses[image] = sighting
        self._repaint(misses, {image: self._undoing(image) for image in nobody})
        return self._records

    def _repaint(self, misses: Mapping[int, Sighting], undone: Mapping[int, Stroke]) -> None:
        texts = {image: self._text(image, sighting) for image, sighting in misses.items()}
        # With few steps, two tries can be the same.
        tries = list({(self._start(each.signal), each.weight): each for each in reversed(TRIES)}.values())[::-1]
        for number, attempt in enumerate(tries, 1):
            if not (misses or undone):
                return
            strokes = dict(undone)
            for image, sighting in misses.items():
                # The more axes must change, the less likely a late start is to do.
                changes = max(1, len(self._wrong_axes(image, sighting))) if number == 1 else 1
                start = self._start(attempt.signal / math.sqrt(changes))
                strokes[image] = Stroke(
                    start=start,
                    mask=latent_mask(sighting.mask[None], self.passes.grid)[0],
                    text=texts[image],
                    weight=attempt.weight * self._call["efa_scale"],
                    guided_until=max(start + 1, int((self._signal < GUIDED_UNTIL).sum())),
                )
            self.passes.again({image: [stroke] for image, stroke in strokes.items()})
            undone, misses = {}, {i: misses[i] for i in self._still_missed(list(misses), number, len(tries))}

    def _still_missed(self, images: Sequence[int], number: int, tries: int) -> list[int]:
        missed = []
        for image, sighting in self._look(images).items():
            self._records[image] = replace(self._plan.records[image], method="repaint")
            if sighting and self._shows(image, sighting, surely=number < tries):
                self._settle(image, sighting, "repainted" + f" at try {number}" * (number > 1))
            else:
                self._settle(image, sighting, f"missed: the judge does not see it after {number} tries")
                missed.append(image)
        return missed

    def _look(self, images: Sequence[int]) -> dict[int, Sighting | None]:
        """Images that are unfinished or blocked get their record here, and are neither judged nor tried again."""
        blocked = self._host.blocked(self.passes.output)
        for image in images:
            if self.passes.interrupted or image in blocked:
                self._records[image] = _INTERRUPTED if self.passes.interrupted else BLOCKED
        images = [image for image in images if self._records[image].people]
        return dict(zip(images, self._perception.look(self.passes.pictures(images), self._axes), strict=True))

    def _wrong_axes(self, image: int, sighting: Sighting) -> list[str]:
        return [name for name, value in self._plan.records[image].drawn.items() if sighting.labels[name] != value]

    def _shows(self, image: int, sighting: Sighting, *, surely: bool) -> bool:
        sure = all(is_sure(sighting.labels[name]) for name in self._plan.records[image].drawn)
        return not self._wrong_axes(image, sighting) and (sure or not surely)

    def _settle(self, image: int, sighting: Sighting | None, outcome: str) -> None:
        record = self._records[image]
        seen = {axis.name: str(sighting.labels[axis.name]) for axis in self._axes} if sighting else {}
        person = Person(record.people[0].drawn, seen, sighting.box if sighting else None)
        self._records[image] = record.checked(person, outcome)

    def _text(self, image: int, sighting: Sighting) -> Mapping[str, Tensor]:
        planned, (person,) = self._plan.images[image], self._plan.records[image].people
        held, reader = held_still(sighting.labels, self._axes), self._host.pipe.efa_reader
        prompts = [planned.prompt or "", *filter(None, [planned.second_prompt])]
        return self._encode(*(worded_prompt(p, person.drawn, held, self._axes, reader, self._host) for p in prompts))

    @functools.cached_property
    def _signal(self) -> Tensor:
        return self._host.signal_share(self.passes.timesteps)

    def _start(self, signal: float) -> int:
        return max(0, int((self._signal <= signal).sum()) - 1)

    def _undoing(self, image: int) -> Stroke:
        """The stock image, in place of what an adapter made of it."""
        planned, whole = self._plan.images[image], torch.ones(self.passes.grid, dtype=torch.bool)
        text = self._encode(planned.prompt, planned.second_prompt)
        return Stroke(start=0, mask=whole, text=text, weight=0.0, guided_until=len(self.passes.timesteps))
