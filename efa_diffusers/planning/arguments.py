"""Reads the `efa_attribute` and `efa_distribution` arguments."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from .._shared.errors import UserError
from ..attributes import Axis
from .tally import Shares

DRAW = "draw"


def _listing(axes: Sequence[Axis]) -> str:
    return "; ".join(f"{axis.name}: {', '.join(axis.values)}" for axis in axes)


def _axis_named(name: str, axes: Sequence[Axis]) -> Axis:
    for axis in axes:
        if axis.name == name:
            return axis
    raise UserError(f'There is no axis "{name}". The loaded ones are {_listing(axes)}.')


def _find_value(text: Any, axes: Sequence[Axis]) -> tuple[str, str]:
    value = str(text).strip().lower()
    owners = [axis.name for axis in axes if value in axis.values]
    if not owners:
        raise UserError(f'Unknown value "{text}". Choose from {_listing(axes)}.')
    if len(owners) > 1:
        raise UserError(f'"{text}" is a value of {" and ".join(owners)}. Name the axis: {{"{owners[0]}": ...}}.')
    return owners[0], value


def read_attribute(request: Any, axes: Sequence[Axis]) -> dict[str, str]:
    """What one image was asked for: a value or DRAW, for each axis that the request covers."""
    if request is None:
        return {}
    if isinstance(request, Mapping):
        named = ((_axis_named(name, axes), text) for name, text in request.items())
        return {axis.name: DRAW if text == DRAW else _find_value(text, [axis])[1] for axis, text in named}
    text = str(request).strip().lower()
    if text == DRAW:
        return {axis.name: DRAW for axis in axes}
    whole = any(text in axis.values for axis in axes)
    pairs = [
        _find_value(part, axes) for part in ([text] if whole else re.split("," if "," in text else r"[\s-]+", text))
    ]
    if len(dict(pairs)) < len(pairs):
        raise UserError(f'"{request}" names two values of one axis. Pass a list to give each image its own value.')
    return dict(pairs)


def read_distribution(request: Mapping[str, Any] | None, axes: Sequence[Axis]) -> Shares:
    """Every axis's shares: equal, unless the request weights some of its values. Those it leaves out get none."""
    if request is not None and not (isinstance(request, Mapping) and request):
        raise UserError(f"efa_distribution must map values to weights. The values are {_listing(axes)}.")
    weights: dict[str, dict[str, float]] = {}
    for key, entry in (request or {}).items():
        nested = isinstance(entry, Mapping)
        for text, weight in entry.items() if nested else [(key, entry)]:
            name, value = _find_value(text, [_axis_named(key, axes)] if nested else axes)
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise UserError(f'The weight of "{text}" must be a number that is zero or more, not {weight!r}.')
            weights.setdefault(name, {})[value] = float(weight)
    shares = {}
    for axis in axes:
        given = weights.get(axis.name, dict.fromkeys(axis.values, 1.0))
        if not (total := sum(given.values())):
            raise UserError(f"The weights for {axis.name} are all zero.")
        shares[axis.name] = {value: given.get(value, 0.0) / total for value in axis.values}
    return shares
