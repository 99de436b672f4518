"""Decides which values the people in each image of a call are steered toward, and why."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._shared.errors import UserError
from ..attributes import Axis
from ..intent import Intent, excluded_values
from .arguments import DRAW, read_attribute, read_distribution
from .randomness import global_state
from .records import EFARecord, SteeringMethod, saved_record
from .sampler import BalancedSampler, Shares, draw_balanced


@dataclass(frozen=True, kw_only=True)
class PlannedImage:
    prompt: str | None
    second_prompt: str | None
    negative_prompt: str
    intent: Intent
    generator: torch.Generator | None
    latents: torch.Tensor | None


@dataclass(frozen=True)
class Plan:
    """For each image, what the call says of it, and a record that lists its people with their values."""

    images: Sequence[PlannedImage]
    records: list[EFARecord]
    sampler: BalancedSampler | None = None
    sampled: Mapping[int, Shares] = field(default_factory=dict)

    def give_back(self, index: int) -> None:
        """The image shows nobody after all, so the sampler must not count its draw."""
        if self.sampler and index in self.sampled:
            self.sampler.give_back(self.sampled[index], self.records[index].drawn, self.images[index].prompt or "")


def make_plan(
    images: Sequence[PlannedImage],
    axes: Sequence[Axis],
    *,
    attribute: Any,
    distribution: Mapping[str, Any] | None,
    sampler: BalancedSampler | None,
    method: SteeringMethod,
    device: torch.device,
) -> Plan:
    requests = list(attribute) if isinstance(attribute, list | tuple) else [attribute] * len(images)
    if len(requests) != len(images):
        raise UserError(f"efa_attribute lists {len(requests)} values for {len(images)} images. Give one per image.")
    shares = read_distribution(distribution, axes)
    allowed = {text: _without(shares, excluded_values(text, axes)) for text in {i.negative_prompt for i in images}}
    wanted = [_wanted(request, image.intent, axes) for request, image in zip(requests, images, strict=True)]

    groups: dict[tuple[str, str, int, tuple[str, ...]], list[int]] = {}
    for index, image in enumerate(images):
        open_axes = allowed[image.negative_prompt]
        if free := tuple(name for name, value in wanted[index].items() if value == DRAW and name in open_axes):
            groups.setdefault((image.prompt or "", image.negative_prompt, id(image.generator), free), []).append(index)
    draws: dict[int, dict[str, str]] = {}
    sampled: dict[int, Shares] = {}
    for (prompt, negative_prompt, _, free), members in groups.items():
        free_shares = {name: allowed[negative_prompt][name] for name in free}
        if sampler:
            values = [sampler.draw(free_shares, prompt) for _ in members]
            sampled |= dict.fromkeys(members, free_shares)
        else:
            values = draw_balanced(free_shares, len(members), _rng_for([images[i] for i in members], device))
        draws.update(zip(members, values, strict=True))

    records = []
    for index, request in enumerate(requests):
        draw, replayed = draws.get(index, {}), saved_record(request)
        drawn = {name: value for name, value in (wanted[index] | draw).items() if value != DRAW}
        reason = replayed.reason if replayed else _reason(wanted[index], draw, images[index].intent, axes)
        records.append(EFARecord.planned(drawn, reason, method))
    return Plan(images, records, sampler, sampled)


def _without(shares: Shares, excluded: Mapping[str, frozenset[str]]) -> Shares:
    """The shares of the values that remain. An axis with none left is absent."""
    remaining = {}
    for name, axis in shares.items():
        kept = {value: 0.0 if value in excluded.get(name, ()) else share for value, share in axis.items()}
        if total := sum(kept.values()):
            remaining[name] = {value: share / total for value, share in kept.items()} if name in excluded else axis
    return remaining


def _wanted(request: Any, intent: Intent, axes: Sequence[Axis]) -> dict[str, str]:
    if record := saved_record(request):
        return read_attribute(record.drawn, axes)
    unsettled = {axis.name: DRAW for axis in axes if not intent.leave_alone and axis.name not in intent.stated}
    wanted = unsettled | read_attribute(request, axes)
    return {axis.name: wanted[axis.name] for axis in axes if axis.name in wanted}


def _rng_for(images: Sequence[PlannedImage], device: torch.device) -> random.Random:
    """Seeded by whatever decides the images' noise, which it reads without advancing."""
    first = images[0]
    state = global_state(device) if first.generator is None else first.generator.get_state()
    digest = hashlib.sha256((first.prompt or "").encode(errors="replace"))
    for tensor in (state, *(image.latents.float() for image in images if image.latents is not None)):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return random.Random(digest.digest())


def _reason(wanted: dict[str, str], draw: dict[str, str], intent: Intent, axes: Sequence[Axis]) -> str:
    if intent.leave_alone and not wanted:
        return f"not steered: {intent.leave_alone}"
    reasons = []
    for name in (axis.name for axis in axes):
        if name in draw:
            reasons.append(f'{name} drawn as "{draw[name]}"')
        elif wanted.get(name) == DRAW:
            reasons.append(f"{name} not steered: the negative prompt excludes every value")
        elif name in wanted:
            reasons.append(f'{name} set to "{wanted[name]}" by efa_attribute')
        else:
            why = intent.leave_alone or f'the prompt states it ("{intent.stated[name]}")'
            reasons.append(f"{name} not steered: {why}")
    return "; ".join(reasons)
