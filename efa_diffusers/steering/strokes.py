"""A stroke redoes one region of one image, and a `Painter` makes the denoiser's outputs that strokes call for."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..hosts import Host, Inputs, Text
from ..planning.call import Call


@dataclass(frozen=True, kw_only=True, eq=False)
class Stroke:
    """Where an image has several, later ones lie over earlier ones."""

    start: int
    """The first step that it covers."""
    mask: Tensor
    """[height, width] on the latent grid."""
    text: Text
    """The embeddings to follow."""
    weight: float = 1.0
    """Above 1, the prediction also moves away from the call's own prompt, for one more row in each guided step."""
    guided_until: int
    """From this step on, only the conditional half of guidance runs, and it is guided as the first pass was."""
    rests: frozenset[int] = frozenset()
    """Steps after its first in which the denoiser does not run, and the clean image keeps its last difference."""

    def covers(self, step: int) -> bool:
        return self.start <= step

    def runs(self, step: int) -> bool:
        return self.covers(step) and step not in self.rests


class _Row(NamedTuple):
    block: int
    image: int
    text: int | None
    """The `id` of the text that it is run for. Strokes that need the same row share it."""


class Painter:
    """For one step, which may call the denoiser several times."""

    def __init__(self, host: Host, call: Call, strokes: Mapping[int, Sequence[Stroke]], step: int) -> None:
        self._host, self._call, self._step = host, call, step
        self._running = [(image, stroke) for image, own in strokes.items() for stroke in own if stroke.runs(step)]
        self._texts = {id(stroke.text): stroke.text for _, stroke in self._running}
        self._whole = host.conditional_copies(call) > 1  # PAG's processors count on every block
        self._changes: dict[int, Tensor] = {}
        """What each running stroke did to the conditional output."""

    def __call__(self, inputs: Inputs, first: Tensor, place: int) -> Tensor:
        """The output for the step's call number `place`, whose output in the first pass was `first`."""
        first = first.unflatten(0, (-1, self._call.image_count))  # [blocks, images, ...]
        conditional = self._host.conditional_blocks(self._call, len(first), place)
        painted = self._painted(inputs, range(len(first)), conditional)
        output, begun = first.clone(), set()
        for number, (image, stroke) in enumerate(self._running):
            own = painted[number]
            if conditional and number not in self._changes:
                self._changes[number] = own[conditional[0]] - first[conditional[0], image]
            blocks = torch.stack(
                [own[b] if b in own else first[b, image] + self._changes[number] for b in range(len(first))]
            )
            # The lowest stroke also fills the rest of the image, which rescaled guidance takes its statistics from.
            inside = self._host.spread(stroke.mask, blocks)
            output[:, image] = torch.where(inside, blocks, output[:, image]) if image in begun else blocks
            begun.add(image)
        return output.flatten(0, 1)

    def _painted(self, inputs: Inputs, blocks: range, conditional: range) -> list[dict[int, Tensor]]:
        """For each running stroke, its output in the blocks that it runs."""

        def row(block: int, image: int, text: Text | None) -> _Row:
            return _Row(block, image, id(text) if text is not None and (block in conditional or self._whole) else None)

        worded, plain, weights = [], [], []
        for image, stroke in self._running:
            guided = self._step < stroke.guided_until
            weights.append(weight := stroke.weight if guided else min(1.0, stroke.weight))
            text = stroke.text if weight else None
            worded.append([row(b, image, text) for b in (blocks if guided or self._whole else conditional)])
            mixed = weight != 1 and text is not None
            plain.append([row(b, image, None) for b in (blocks if self._whole else conditional) if mixed])
        made = self._run(inputs, (each for rows in worded for each in rows), conditional)
        made |= self._run(inputs, (each for rows in plain for each in rows if each not in made), conditional)
        painted = [{each.block: made[each] for each in rows} for rows in worded]
        for own, rows, weight in zip(painted, plain, weights, strict=True):
            own |= {each.block: made[each].lerp(own[each.block], weight) for each in rows if each.block in conditional}
        return painted

    def _run(self, inputs: Inputs, wanted: Iterable[_Row], conditional: range) -> dict[_Row, Tensor]:
        """In batches no larger than the stock call's, so that a crowd needs no more memory."""
        made: dict[_Row, Tensor] = {}
        for batch in itertools.batched(dict.fromkeys(wanted), self._host.batch_size(inputs), strict=False):
            rows = sorted(batch, key=lambda row: row.block)
            texts = [self._texts[row.text] if row.text and row.block in conditional else None for row in rows]
            places = [row.block * self._call.image_count + row.image for row in rows]
            made |= zip(rows, self._host.run(self._host.take(inputs, places, texts)), strict=True)
        return made
