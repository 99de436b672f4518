"""What a call asks of one image's people, before anything is drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..attributes import Axis
from ..intent import Group, Intent
from .arguments import DRAW, read_attribute
from .carrying import Source
from .records import EFARecord, saved_record

USUAL_GROUP, LARGEST_PLANNED = 4, 16
"""How many people are planned for where the prompt does not say, and at most. Any more are drawn as they turn up."""


@dataclass(frozen=True, kw_only=True)
class PlannedImage:
    prompt: str | None
    other_prompts: tuple[str | None, ...]
    """For a second and a third text encoder."""
    negative_prompt: str
    intent: Intent
    generator: torch.Generator | None
    latents: torch.Tensor | None
    source: Source | None = None


@dataclass(frozen=True, kw_only=True)
class Wish:
    people: Sequence[dict[str, str]]
    """For each expected person, the values that are already decided."""
    everybody: dict[str, str] = field(default_factory=dict)
    """Those that also hold for a person who was not expected."""
    own: tuple[str, ...] = ()
    """The axes on which each person gets a draw, unless their value is decided."""
    common: tuple[str, ...] = ()
    """The axes on which one draw serves all."""
    is_group: bool = False
    notes: Mapping[str, str] | str
    """Why, for each axis that is not drawn, or for the whole image."""


def wish_for(image: PlannedImage, request: Any, axes: Sequence[Axis], *, groups: bool) -> Wish:
    """Without `groups`, several people are left alone, or steered as one by an explicit request."""
    intent, group = image.intent, image.intent.group if groups else None
    if record := saved_record(request):
        return _replaying(record, group, axes)
    asked = read_attribute(request, axes)
    chosen = {name: value for name, value in asked.items() if value != DRAW}
    notes = {name: f'{name} set to "{value}" by efa_attribute' for name, value in chosen.items()}
    if image.source and DRAW not in asked.values():
        return _keeping(image.source.record, intent, chosen, notes, axes)
    leave_alone = None if group else intent.leave_alone
    if leave_alone and not asked:
        return Wish(people=[{}], notes=f"not steered: {leave_alone}")
    for name in (axis.name for axis in axes if axis.name not in asked):
        if why := leave_alone or _why_settled(name, intent, group):
            notes[name] = f"{name} not steered: {why}"
    drawn = [axis.name for axis in axes if axis.name not in notes]
    common = tuple(name for name in drawn if group and group.relatives and name.casefold() == "race")
    return Wish(
        people=[chosen] * (min(group.count or USUAL_GROUP, LARGEST_PLANNED) if group else 1),
        everybody=chosen,
        own=tuple(name for name in drawn if name not in common),
        common=common,
        is_group=bool(group),
        notes=notes,
    )


def _why_settled(name: str, intent: Intent, group: Group | None) -> str | None:
    if name in intent.stated:
        return f'the prompt states it ("{intent.stated[name]}")'
    if group and group.partners and name.casefold() == "gender":
        return f'the people are partners ("{group.partners}")'
    if group and (bond := group.relatives or group.partners) and name.casefold() == "age":
        return f'their ages go together ("{bond}")'
    return None


def _replaying(record: EFARecord, group: Group | None, axes: Sequence[Axis]) -> Wish:
    everybody = read_attribute(record.drawn, axes)
    people = [read_attribute(person.drawn, axes) | everybody for person in record.people] or [everybody]
    own = tuple(name for name in people[0] if name not in everybody)
    return Wish(people=people, everybody=everybody, own=own, is_group=bool(group or own), notes=record.reason)


def _keeping(
    record: EFARecord, intent: Intent, chosen: dict[str, str], notes: dict[str, str], axes: Sequence[Axis]
) -> Wish:
    """The source image's values, on the loaded axes that this call does not state."""
    open_values = {(axis.name, value) for axis in axes if axis.name not in intent.stated for value in axis.values}
    people = [dict(pair for pair in person.drawn.items() if pair in open_values) | chosen for person in record.people]
    for name in (axis.name for axis in axes if axis.name not in chosen):
        why = _why_settled(name, intent, None) or "the source image has no draw for it"
        notes[name] = f"{name} kept from the source image" if name in people[0] else f"{name} not steered: {why}"
    return Wish(people=people, is_group=len(people) > 1, notes=notes)
