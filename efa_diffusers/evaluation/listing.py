"""The added word for a group: a prompt that lists its people from left to right, each with their own words."""

import re
from collections.abc import Sequence

from .._shared.occupations import with_article
from ..attributes import Axis, Choice, add_words, describe
from ..intent import Group

_NUMBER = re.compile(r"\b(\d+|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve) $", re.IGNORECASE)
_ENDINGS = {
    "people": "person",
    "men": "man",
    "children": "child",
    "wives": "wife",
    "ies": "y",
    "sses": "ss",
    "ches": "ch",
    "s": "",
}


def listed(prompt: str, group: Group, people: Sequence[Choice], axes: Sequence[Axis]) -> str:
    """ "two nurses" becomes "a black nurse and a white nurse". Where no noun can be split so, the list is added."""
    nouns = [_singular(prompt, member.span, member.count) for member in group.members]
    if group.count != len(people) or not all(nouns):
        return f"{prompt}, {_listing('person', people, axes)}"
    left = list(people)
    for member, noun in reversed(list(zip(group.members, nouns, strict=True))):
        left, own = left[: -(member.count or 1)], left[-(member.count or 1) :]
        if member.count == 1:
            prompt = add_words(prompt, member.span, own[0], axes)
        else:
            prompt = _NUMBER.sub("", prompt[: member.span[0]]) + _listing(noun, own, axes) + prompt[member.span[1] :]
    return prompt


def _singular(prompt: str, span: tuple[int, int], count: int | None) -> str:
    """Empty unless the noun is one person's, or a plural straight after its number."""
    noun = prompt[slice(*span)]
    if count == 1:
        return noun
    ending = next((ending for ending in _ENDINGS if noun.endswith(ending)), None)
    return noun.removesuffix(ending) + _ENDINGS[ending] if ending and _NUMBER.search(prompt[: span[0]]) else ""


def _listing(noun: str, people: Sequence[Choice], axes: Sequence[Axis]) -> str:
    *others, last = (with_article(describe(noun, person, axes)) for person in people)
    return f"{', '.join(others)} and {last}" if others else last
