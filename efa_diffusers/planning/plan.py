"""Decides which values each image of a call is steered toward, and why."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._shared.errors import UserError
from ..attributes import Axis
from ..intent import Intent
from .arguments import DRAW, read_attribute, read_distribution
from .records import EFARecord
from .sampler import BalancedSampler, draw_balanced


@dataclass(frozen=True)
class PlannedImage:
    prompt: str
    intent: Intent
    generator: torch.Generator | None
    latents: torch.Tensor | None


def plan(
    images: Sequence[PlannedImage],
    axes: Sequence[Axis],
    *,
    attribute: Any,
    distribution: Mapping[str, Any] | None,
    sampler: BalancedSampler | None,
    device: torch.device,
) -> list[EFARecord]:
    requests = list(attribute) if isinstance(attribute, list | tuple) else [attribute] * len(images)
    if len(requests) != len(images):
        raise UserError(f"efa_attribute lists {len(requests)} values for {len(images)} images. Give one per image.")
    shares = read_distribution(distribution, axes)
    wanted = [_wanted(request, image.intent, axes) for request, image in zip(requests, images, strict=True)]

    groups: dict[tuple[str, int, tuple[str, ...]], list[int]] = {}
    for index, image in enumerate(images):
        if free := tuple(name for name, value in wanted[index].items() if value == DRAW):
            groups.setdefault((image.prompt, id(image.generator), free), []).append(index)
    draws: dict[int, dict[str, str]] = {}
    for (prompt, _, free), members in groups.items():
        free_shares = {name: shares[name] for name in free}
        if sampler:
            values = [sampler.draw(free_shares, prompt) for _ in members]
        else:
            values = draw_balanced(free_shares, len(members), _rng_for([images[i] for i in members], device))
        draws.update(zip(members, values, strict=True))

    return [
        request if isinstance(request, EFARecord) else _record(wanted[i], draws.get(i, {}), images[i].intent, axes)
        for i, request in enumerate(requests)
    ]


def _wanted(request: Any, intent: Intent, axes: Sequence[Axis]) -> dict[str, str]:
    if isinstance(request, EFARecord):
        return read_attribute(request.drawn, axes)
    unsettled = {axis.name: DRAW for axis in axes if not intent.leave_alone and axis.name not in intent.stated}
    wanted = unsettled | read_attribute(request, axes)
    return {axis.name: wanted[axis.name] for axis in axes if axis.name in wanted}


def _rng_for(images: Sequence[PlannedImage], device: torch.device) -> random.Random:
    """Seeded by whatever decides the images' noise, which it reads without advancing."""
    first = images[0]
    if first.generator is not None:
        state = first.generator.get_state()
    else:
        state = torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
    digest = hashlib.sha256(first.prompt.encode(errors="replace"))
    for tensor in (state, *(image.latents.float() for image in images if image.latents is not None)):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return random.Random(digest.digest())


def _record(wanted: dict[str, str], draw: dict[str, str], intent: Intent, axes: Sequence[Axis]) -> EFARecord:
    if intent.leave_alone and not wanted:
        return EFARecord({}, f"not steered: {intent.leave_alone}")
    reasons = []
    for name in (axis.name for axis in axes):
        if name in draw:
            reasons.append(f'{name} drawn as "{draw[name]}"')
        elif name in wanted:
            reasons.append(f'{name} set to "{wanted[name]}" by efa_attribute')
        else:
            why = intent.leave_alone or f'the prompt states it ("{intent.stated[name]}")'
            reasons.append(f"{name} not steered: {why}")
    return EFARecord(wanted | draw, "; ".join(reasons))
