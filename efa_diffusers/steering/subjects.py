"""One person's progress through the tries, and what the record says of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..attributes import Axis
from ..perception.base import Sighting
from ..perception.labels import is_sure
from ..planning.records import Person


@dataclass(kw_only=True)
class Subject:
    drawn: dict[str, str]
    cells: Tensor
    """The latent cells that are theirs."""
    first: Sighting
    latest: Sighting | None
    """None if the last pass lost them."""
    tries: int = 0
    """The number of the last try that repainted them."""

    @property
    def changes(self) -> int:
        """On how many axes the first pass was wrong."""
        return sum(self.first.labels[name] != value for name, value in self.drawn.items())

    def shows(self, *, surely: bool) -> bool:
        labels = self.latest.labels if self.latest else {}
        right = all(labels.get(name) == value for name, value in self.drawn.items())
        return right and (not surely or all(is_sure(labels[name]) for name in self.drawn))

    def is_due(self, number: int) -> bool:
        """For the try of that number. Doubt about somebody who was settled earlier does not reopen their case."""
        return not self.shows(surely=self.tries == number - 1)

    def person(self, axes: Sequence[Axis]) -> Person:
        if not (self.latest and self.latest.labels):
            return Person(self.drawn, {})
        return Person(self.drawn, {axis.name: str(self.latest.labels[axis.name]) for axis in axes}, self.latest.box)


def outcome(subjects: Sequence[Subject], *, adapted: bool) -> str:
    """The end of the record's reason."""
    tries, missed = max(each.tries for each in subjects), sum(not each.shows(surely=False) for each in subjects)
    several = len(subjects) > 1
    if missed:
        what = f"{missed} of {len(subjects)} people as drawn" if several else "it"
        return f"missed: the judge does not see {what} after {tries} tries"
    if not tries:
        return "checked" if adapted else "kept, as the stock image shows it"
    who = f" {sum(each.tries > 0 for each in subjects)} of {len(subjects)} people" * several
    return f"repainted{who}" + f" at try {tries}" * (tries > 1)
