"""What is planned for an image, and afterwards what happened to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError

from .._shared.errors import UserError
from .._shared.formats import explain

SteeringMethod = Literal["adapter", "repaint"]
_OUTCOME = "; then "


@dataclass(frozen=True)
class Person:
    """One person in an image."""

    drawn: dict[str, str]
    seen: dict[str, str] | None = None
    box: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom, in pixels. Like `seen`, it is None unless the image was checked."""

    @property
    def missed(self) -> bool:
        return self.seen is not None and not self.drawn.items() <= self.seen.items()


@dataclass(frozen=True)
class EFARecord:
    """What EFA did to one image. Pass it back as `efa_attribute`, also as a dictionary, to do the same again."""

    drawn: dict[str, str]
    """The value that the image was steered toward on each axis. An axis that was left alone is absent, and so is one
    on which a group's people differ."""
    reason: str
    method: SteeringMethod | None = None
    """None where nothing was steered. "repaint" includes a stock image that was checked and needed no change."""
    seen: dict[str, str] | None = None
    """What the judge saw in the final image, by axis; of a group, what all share. None if it was not asked."""
    people: tuple[Person, ...] = ()
    """Those who were steered, from left to right."""
    too_small: int = 0
    """How many of a group were left alone because they are too small to judge."""

    @property
    def missed(self) -> bool:
        """Whether the judge saw somebody who is not as drawn."""
        return any(person.missed for person in self.people)

    @classmethod
    def not_steered(cls, why: str) -> Self:
        return cls({}, f"not steered: {why}")

    @classmethod
    def planned(cls, people: Sequence[dict[str, str]], reason: str, method: SteeringMethod) -> Self:
        if not any(people):
            return cls({}, reason)
        return cls(_shared(people), reason.partition(_OUTCOME)[0], method, people=tuple(map(Person, people)))

    def checked(self, people: Sequence[Person], outcome: str) -> Self:
        return replace(
            self,
            drawn=_shared([person.drawn for person in people]),
            reason=self.reason + _OUTCOME + outcome,
            seen=_shared([person.seen or {} for person in people]),
            people=tuple(people),
        )


def _shared(people: Sequence[Mapping[str, str]]) -> dict[str, str]:
    return {name: value for name, value in people[0].items() if all(each.get(name) == value for each in people)}


def saved_record(request: Any) -> EFARecord | None:
    """The record that `request` is, or that it was before `dataclasses.asdict` and JSON."""
    if isinstance(request, Mapping) and isinstance(request.get("drawn"), Mapping):
        try:
            return _RECORD.validate_python({"reason": "replayed from a record", **request})
        except ValidationError as error:
            raise UserError(f"This is not an EFA record: {explain(error)}") from error
    if isinstance(request, str) and request.lstrip().startswith("{"):
        raise UserError("efa_attribute got JSON text. Pass what json.loads makes of it.")
    return request if isinstance(request, EFARecord) else None


_RECORD = TypeAdapter(EFARecord)
