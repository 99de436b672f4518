"""Decides which values the people in each image of a call are steered toward, and why."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .._shared.errors import UserError
from ..attributes import Axis
from ..intent import excluded_values
from .arguments import read_distribution
from .carrying import Source
from .randomness import global_state
from .records import EFARecord, Person, SteeringMethod
from .sampler import BalancedSampler, draw_groups
from .tally import Shares
from .wishes import PlannedImage, Wish, wish_for

_FARTHEST_MOVE = 0.1
"""How far a second pass may move a person, as a share of the image's width."""


@dataclass(frozen=True, kw_only=True)
class _Lot:
    """How one image's values are drawn."""

    wish: Wish
    own: Shares
    common: Shares
    sampler: BalancedSampler | None
    """The caller's, if the image's draws are counted there."""
    seed: bytes


@dataclass(frozen=True)
class Plan:
    """For each image, what the call says of it, and a record that lists its people with their values."""

    images: Sequence[PlannedImage]
    records: list[EFARecord]
    _lots: Sequence[_Lot] = field(default=(), repr=False)

    def is_group(self, index: int) -> bool:
        return self._lots[index].wish.is_group

    def cast(self, index: int, middles: Sequence[float]) -> list[dict[str, str]]:
        """The values of the people who turned up, at these shares of the image's width from left to right.

        They take the planned values in order, whatever they look like, so that no role or position is favoured.
        """
        lot, image, people = self._lots[index], self.images[index], [p.drawn for p in self.records[index].people]
        if image.source and len(image.source.record.people) == len(people) != len(middles):
            return _nearest(image.source, people, middles)
        self.give_back(index, keep=len(middles))
        if (extra := len(middles) - len(people)) > 0:
            sampler = lot.sampler or BalancedSampler(int.from_bytes(lot.seed))
            alike = lot.wish.everybody | {name: people[0][name] for name in lot.common}
            people += [alike | own for own in sampler.draw_group(lot.own, extra, image.prompt or "", people)]
            self.records[index] = replace(self.records[index], people=tuple(map(Person, people)))
        return people[: len(middles)]

    def give_back(self, index: int, keep: int = 0) -> None:
        """The image shows only so many people after all, so the sampler must not count the others' draws."""
        people = self.records[index].people
        if len(people) <= keep:
            return
        self.records[index] = replace(self.records[index], people=people[:keep])
        lot, prompt = self._lots[index], self.images[index].prompt or ""
        if lot.sampler and lot.own:
            for position, person in enumerate(people[keep:], keep):
                lot.sampler.give_back(lot.own, person.drawn, prompt, position if lot.wish.is_group else None)
        if lot.sampler and lot.common and not keep:
            lot.sampler.give_back(lot.common, people[0].drawn, prompt)


def _nearest(source: Source, people: Sequence[dict[str, str]], middles: Sequence[float]) -> list[dict[str, str]]:
    """A second pass found other people than the first. Those who are new get no values."""
    before = {i: (p.box[0] + p.box[2]) / 2 / source.width for i, p in enumerate(source.record.people) if p.box}
    before = before or {0: 0.5}
    pairs = sorted((abs(old - new), i, j) for i, old in before.items() for j, new in enumerate(middles))
    values: list[dict[str, str]] = [{} for _ in middles]
    for distance, i, j in pairs:
        if distance <= _FARTHEST_MOVE and i in before and not values[j]:
            values[j] = people[i]
            del before[i]
    return values


def make_plan(
    images: Sequence[PlannedImage],
    axes: Sequence[Axis],
    *,
    attribute: Any,
    distribution: Mapping[str, Any] | None,
    sampler: BalancedSampler | None,
    method: SteeringMethod,
    groups: bool,
    device: torch.device,
) -> Plan:
    """`method` serves one person. Groups are repainted, if `groups` allows it."""
    requests = list(attribute) if isinstance(attribute, list | tuple) else [attribute] * len(images)
    if len(requests) != len(images):
        raise UserError(f"efa_attribute lists {len(requests)} values for {len(images)} images. Give one per image.")
    shares = read_distribution(distribution, axes)
    allowed = {text: _without(shares, excluded_values(text, axes)) for text in {i.negative_prompt for i in images}}
    lots, together = [], dict[Any, list[int]]()
    for index, (image, request) in enumerate(zip(images, requests, strict=True)):
        wish, left = wish_for(image, request, axes, groups=groups), allowed[image.negative_prompt]
        if wish.is_group and not groups:
            raise UserError("An adapter alone cannot give each person their own values. Leave out efa_check=False.")
        own, common = ({name: left[name] for name in names if name in left} for names in (wish.own, wish.common))
        undecided = any(name not in wish.people[0] for name in own | common)
        seed = _seed([image], device) if wish.is_group else b""
        lots.append(_Lot(wish=wish, own=own, common=common, sampler=sampler if undecided else None, seed=seed))
        if undecided:
            key = (image.prompt, image.negative_prompt, id(image.generator), *own, None, *common)
            together.setdefault(key, []).append(index)

    draws: dict[int, list[dict[str, str]]] = {}
    for members in together.values():
        draws.update(zip(members, _draw(lots[members[0]], [images[i] for i in members], device), strict=True))
    records = []
    for index, lot in enumerate(lots):
        values = map(dict.__or__, lot.wish.people, draws.get(index, [{}] * len(lot.wish.people)), strict=True)
        people = [{axis.name: each[axis.name] for axis in axes if axis.name in each} for each in values]
        reason = _reason(lot, people, axes)
        records.append(EFARecord.planned(people, reason, "repaint" if lot.wish.is_group else method))
    return Plan(images, records, lots)


def _draw(lot: _Lot, images: Sequence[PlannedImage], device: torch.device) -> list[list[dict[str, str]]]:
    """For images that share a prompt and a generator, each person's draw."""
    rng = None if lot.sampler else random.Random(_seed(images, device))

    def groups(shares: Shares, size: int) -> list[list[dict[str, str]]]:
        if not shares:
            return [[{}] * size] * len(images)
        if lot.sampler:
            return [lot.sampler.draw_group(shares, size, image.prompt or "") for image in images]
        assert rng
        return draw_groups(shares, len(images), size, rng)

    both = zip(groups(lot.own, len(lot.wish.people)), groups(lot.common, 1), strict=True)
    return [[own | common for own in people] for people, (common,) in both]


def _without(shares: Shares, excluded: Mapping[str, frozenset[str]]) -> Shares:
    """The shares of the values that remain. An axis with none left is absent."""
    remaining = {}
    for name, axis in shares.items():
        kept = {value: 0.0 if value in excluded.get(name, ()) else share for value, share in axis.items()}
        if total := sum(kept.values()):
            remaining[name] = {value: share / total for value, share in kept.items()} if name in excluded else axis
    return remaining


def _seed(images: Sequence[PlannedImage], device: torch.device) -> bytes:
    """From whatever decides the images' noise, which it reads without advancing."""
    first = images[0]
    state = global_state(device) if first.generator is None else first.generator.get_state()
    digest = hashlib.sha256((first.prompt or "").encode(errors="replace"))
    for tensor in (state, *(image.latents.float() for image in images if image.latents is not None)):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.digest()


def _reason(lot: _Lot, people: Sequence[Mapping[str, str]], axes: Sequence[Axis]) -> str:
    if isinstance(notes := lot.wish.notes, str):
        return notes
    reasons = []
    for name in (axis.name for axis in axes):
        if name in notes:
            reasons.append(notes[name])
        elif name not in people[0]:
            reasons.append(f"{name} not steered: the negative prompt excludes every value")
        elif name in lot.own and lot.wish.is_group:
            reasons.append(f"{name} drawn for each person")
        else:
            reasons.append(f'{name} drawn as "{people[0][name]}"' + " for the relatives" * (name in lot.common))
    return "; ".join(reasons)
