"""Checks a settings dataclass against its own annotations."""

import functools
from dataclasses import fields
from typing import Annotated, Any, get_type_hints

from annotated_types import Ge, Gt, Interval

from .errors import UserError

Count = Annotated[int, Gt(0)]
Index = Annotated[int, Ge(0)]
Amount = Annotated[float, Interval(ge=0, le=1e6)]


@functools.cache
def _validators(kind: type) -> dict[str, Any]:
    from pydantic import TypeAdapter  # not at the top, where a command's help would wait for it

    hints = get_type_hints(kind, include_extras=True)
    return {field.name: TypeAdapter(hints[field.name]) for field in fields(kind)}


class CheckedSettings:
    """A dataclass whose fields are checked, and converted where that is lossless, such as a string to a path."""

    def __post_init__(self) -> None:
        for name, validator in _validators(type(self)).items():  # type: ignore[arg-type]
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, validator.validate_python(value))
            except ValueError as error:
                raise UserError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from error  # type: ignore[attr-defined]
