"""The prompt reader and its result."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from ..attributes import STANDARD_AXES, Axis
from .groups import Group, find_group, lone_subject
from .own_words import find_own_words
from .reading import Reading, Run, read

MAX_CHARACTERS = 20_000
"""About ten times what any supported text encoder reads."""
NOBODY = "the prompt has nobody in it"
"""`Intent.leave_alone` for a prompt without people."""


@dataclass(frozen=True)
class Intent:
    """What a prompt has already settled."""

    stated: Mapping[str, str] = field(default_factory=dict)
    """For each axis that the prompt states, for anybody in it, the words that state it: `{"gender": "her"}`."""
    leave_alone: str | None = None
    """Why no axis may be drawn, in words; `None` if the prompt has exactly one unnamed person."""
    subject: tuple[int, int] | None = None
    """The character span of that person's noun, such as "construction worker", without article or adjectives."""
    group: Group | None = None
    """Who is there, where the only reason for `leave_alone` is that there are several."""


type PromptReader = Callable[[str, Sequence[Axis]], Intent]


def read_prompt(prompt: str, axes: Sequence[Axis]) -> Intent:
    """Find who is in a prompt, and what it states about them.

    The first call loads a small language model, which is downloaded once. Several threads may call this at a time.

    Args:
        prompt: Text in English. One in another language is left alone.
        axes: The axes to look for.
    """
    if len(prompt) > MAX_CHARACTERS:
        return Intent(leave_alone=f"the prompt is too long to read (over {MAX_CHARACTERS:,} characters)")
    return intent_of(prompt, read(prompt), axes)


def intent_of(prompt: str, reading: Reading, axes: Sequence[Axis]) -> Intent:
    def quote(run: Run) -> str:
        return prompt[slice(*reading.span(run))]

    def example(runs: list[Run]) -> str:
        return f' ("{quote(runs[0])}")' if runs else ""

    if reading.cast == "foreign" or any(map(_is_in_another_script, reading.texts)):
        return Intent(leave_alone="the prompt is not all in English, so what it states cannot be read")
    if reading.cast == "named":
        return Intent(leave_alone=f"the prompt names a person{example(reading.runs['name'])}")
    if reading.cast == "nobody":
        return Intent(leave_alone=NOBODY)

    stated = {axis.name: quote(run) for axis in axes if (run := _statement(axis, reading))}
    subject = lone_subject(reading) if reading.cast == "group" else reading.subject
    if reading.cast == "group" and not subject:
        reason = f"the prompt has several people in it{example(reading.runs['person'][-1:])}"
        return Intent(stated, reason, group=find_group(prompt, reading))
    return Intent(stated, subject=reading.span(subject) if subject else None)


def _is_in_another_script(word: str) -> bool:
    """Lone Greek letters pass for symbols, as in "Sony α7"."""
    if word.isascii() or (len(word) == 1 and unicodedata.name(word, "").startswith("GREEK")):
        return False
    return any(char.isalpha() and not unicodedata.name(char, "").startswith("LATIN") for char in word)


def _statement(axis: Axis, reading: Reading) -> Run | None:
    name = axis.name.casefold()
    known = reading.runs[name] if name in STANDARD_AXES else []
    setting = reading.runs["history"] if name in ("gender", "race") else []
    return next(chain(known, find_own_words(axis, reading), setting), None)
