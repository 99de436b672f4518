"""The prompt reader and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..attributes import Axis
from .people import find_cast
from .phrases import split_phrases
from .portrait import portray
from .statements import find_statement
from .words import Word, split_words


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


def read_prompt(prompt: str, axes: Sequence[Axis]) -> Intent:
    """Find who is in an English prompt, and which of `axes` it states about them."""

    def quote(words: list[Word]) -> str:
        return prompt[words[0].start : words[-1].end]

    words = split_words(prompt)
    phrases = split_phrases(words)
    cast = find_cast(phrases)
    if cast.name:
        return Intent(leave_alone=f'the prompt names a person ("{quote(cast.name)}")')
    if cast.others:
        return Intent(leave_alone=f'the prompt has several people in it ("{quote(cast.others)}")')
    if not (cast.mentions or cast.implied):
        return Intent(leave_alone="the prompt has nobody in it")

    portrait = portray(words, phrases, cast)
    stated = {axis.name: quote(found) for axis in axes if (found := find_statement(axis, portrait))}
    noun = cast.noun()
    return Intent(stated, subject=(noun[0].start, noun[-1].end) if noun else None)
