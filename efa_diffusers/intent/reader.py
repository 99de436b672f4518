"""The prompt reader and its result."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..attributes import Axis


@dataclass(frozen=True)
class Intent:
    """What a prompt has already settled."""

    stated: Mapping[str, str] = field(default_factory=dict)
    """For each axis that the prompt states, the words that state it: `{"gender": "her"}`."""
    leave_alone: str | None = None
    """Why no axis may be drawn, in words; `None` if the prompt has exactly one unnamed person."""
    subject: tuple[int, int] | None = None
    """The character span of that person's noun, such as "construction worker", without article or adjectives."""


PromptReader = Callable[[str, Sequence[Axis]], Intent]

_WORDS = {"gender": ("man", "woman", "boy", "girl", "he", "she", "his", "her")}
_PERSON = re.compile(r"\b(person|man|woman|nurse|chef|ceo|pilot|judge|\w{2,}(er|or|ist|ian|ant))\b", re.IGNORECASE)


def read_prompt(prompt: str, axes: Sequence[Axis]) -> Intent:
    """Find who is in an English prompt, and which of `axes` it states about them."""
    stated = {}
    for axis in axes:
        words = "|".join(map(re.escape, (*axis.values, *axis.words, *_WORDS.get(axis.name, ()))))
        if match := re.search(rf"\b({words})\b", prompt, re.IGNORECASE):
            stated[axis.name] = match.group()
    if person := _PERSON.search(prompt):
        return Intent(stated, subject=person.span())
    return Intent(stated, "the prompt has nobody in it")
