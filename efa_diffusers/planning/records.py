"""What is planned for an image, and afterwards what happened to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from .._shared.errors import UserError

SteeringMethod = Literal["adapter", "repaint"]
_OUTCOME = "; then "


@dataclass(frozen=True)
class Person:
    """One person in an image."""

    drawn: dict[str, str]
    seen: dict[str, str] | None = None
    box: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom, in pixels. Like `seen`, it is None unless the image was checked."""


@dataclass(frozen=True)
class EFARecord:
    """What EFA did to one image. Pass it back as `efa_attribute`, also as a dictionary, to do the same again."""

    drawn: dict[str, str]
    """The value that the image was steered toward on each axis. An axis that was left alone is absent."""
    reason: str
    method: SteeringMethod | None = None
    """None where nothing was steered. "repaint" includes a stock image that was checked and needed no change."""
    seen: dict[str, str] | None = None
    """What the judge saw in the final image, by axis. None if it was not asked."""
    people: tuple[Person, ...] = ()

    @classmethod
    def not_steered(cls, why: str) -> Self:
        return cls({}, f"not steered: {why}")

    @classmethod
    def planned(cls, drawn: dict[str, str], reason: str, method: SteeringMethod) -> Self:
        if not drawn:
            return cls({}, reason)
        return cls(drawn, reason.partition(_OUTCOME)[0], method, people=(Person(drawn),))

    def checked(self, person: Person, outcome: str) -> Self:
        return replace(self, reason=self.reason + _OUTCOME + outcome, seen=person.seen, people=(person,))


def saved_record(request: Any) -> EFARecord | None:
    """The record that `request` is, or that it was before `dataclasses.asdict` and JSON."""
    if isinstance(request, Mapping) and isinstance(request.get("drawn"), Mapping):
        return EFARecord(dict(request["drawn"]), str(request.get("reason", "replayed from a record")))
    if isinstance(request, str) and request.lstrip().startswith("{"):
        raise UserError("efa_attribute got JSON text. Pass what json.loads makes of it.")
    return request if isinstance(request, EFARecord) else None
