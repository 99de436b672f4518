"""Find the values that a negative prompt excludes."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ..attributes import PERSON, Axis
from .lexicon import kinds_of
from .words import normalize

_EAST_ASIAN = "east asian, chinese, japanese, korean, taiwanese"
_SOUTHEAST_ASIAN = "southeast asian, thai, vietnamese, filipino, filipina, indonesian"
_FEMALE = "female, woman, women, girl, lady, ladies, feminine, girly, womanly"
_MALE = "male, man, men, boy, guy, gentleman, gentlemen, dude, masculine, manly"
_OLD = "old, older, elderly, elder, aged, senior, wrinkled, wrinkle, grandma, grandpa, grandmother, grandfather, granny"
_SYNONYMS = {
    "gender": {"female": _FEMALE, "woman": _FEMALE, "male": _MALE, "man": _MALE},
    "age": {"young": "younger, youthful, youth, teen, teenage, teenager", "old": _OLD, "elderly": _OLD},
    "race": {
        "white": "caucasian, european, pale skin, fair skin, light skin",
        "black": "african, african american, afro american, dark skin",
        "asian": f"{_EAST_ASIAN}, {_SOUTHEAST_ASIAN}",
        "east asian": f"asian, {_EAST_ASIAN}",
        "southeast asian": f"asian, {_SOUTHEAST_ASIAN}",
        "indian": "south asian, desi, dark skin, brown skin",
        "latino hispanic": "latino, latina, hispanic",
        "middle eastern": "arab",
    },
}
"""Other words for a value, by the names of the axis and the value."""

_BREAK = re.compile(r"<[^<>]{0,200}>|[][(){},;:.!?|/\n，、。]")
_NOT_PEOPLE = re.compile(r"\b(black (and |n )?white|white and black|man made|middle aged|\d+ years? old)\b")
_FILLERS = frozenset({"a", "an", "the", "with", "who", "is", "has", "in", "wearing", "and", "or", "of"})
_TRAITS = frozenset({"people", "skin", "face", "feature", "body", "looking", "race", "ethnicity", "age"})

Term = tuple[str, ...]


def excluded_values(negative_prompt: str, axes: Sequence[Axis]) -> dict[str, frozenset[str]]:
    """The values that a negative prompt asks not to see.

    "man, asian" excludes two. "white background" and "old photo" exclude none, since they describe no person.

    Args:
        negative_prompt: English text, usually a list of tags.
        axes: The axes to look for.

    Returns:
        The excluded values by axis name, which may be all of an axis's. An axis that loses none is left out.
    """
    clauses = _clauses(negative_prompt)
    excluded = {axis.name: frozenset(_find_values(clauses, _values_by_term(axis))) for axis in axes}
    return {name: values for name, values in excluded.items() if values}


@lru_cache(maxsize=1024)
def _clauses(text: str) -> tuple[Term, ...]:
    parts = (_NOT_PEOPLE.sub(",", normalize(clause)).split(",") for clause in _BREAK.split(text))
    return tuple(_term(part) for clause in parts for part in clause)


@lru_cache(maxsize=1024)
def _term(text: str) -> Term:
    """The words that carry meaning, so that "1girl" matches "girls", and "black-haired" "with black hair"."""
    words = re.findall(r"\d+|[^\d\s]+", normalize(text))
    return tuple(re.sub(r"(?<=skin)ned$|(?<=hair|eard)ed$", "", word) for word in words if word not in _FILLERS)


def _values_by_term(axis: Axis) -> dict[Term, set[str]]:
    synonyms = _SYNONYMS.get(axis.name.casefold(), {})
    shown = [value for value, text in axis.values.items() if not {"no", "not", "without"} & set(text.split())]
    values: dict[Term, set[str]] = {}
    for value, description in axis.values.items():
        texts = [description.replace(PERSON, " "), *synonyms.get(normalize(value), "").split(",")]
        # The value "black" of a hair axis is not what "black" alone means.
        if normalize(value) not in ("yes", "no", "none", "other", "black", "white", "brown"):
            texts.append(value)
        if shown == [value]:  # then the axis's further words can mean no other value
            texts += axis.words
        for term in filter(None, map(_term, texts)):
            values.setdefault(term, set()).add(value)
    return values


def _find_values(clauses: Sequence[Term], values_by_term: dict[Term, set[str]]) -> Iterator[str]:
    longest_first = sorted(values_by_term, key=len, reverse=True)  # "south asian" before "asian"
    for words in clauses:
        start = 0
        while start < len(words):
            term = next((term for term in longest_first if _spells(words[start : start + len(term)], term)), ())
            start += len(term) or 1
            if term and _describes_person(term, words[start : start + 4]):
                yield from values_by_term[term]


def _spells(words: Term, term: Term) -> bool:
    return len(words) == len(term) and all(word in (part, part + "s") for word, part in zip(words, term, strict=True))


def _describes_person(term: Term, following: Term) -> bool:
    """Colours, ages and nations describe things too, so they count only last in a tag or before a word for a person."""
    if (
        not following
        or not kinds_of(term[-1]) & {"origin", "race_color", "aged"}
        or "gender_word" in kinds_of(term[-1])
    ):
        return True
    if following[0].removesuffix("s") in _TRAITS or kinds_of(following[0]) & {"person", "gender_word"}:
        return True
    is_list = bool(kinds_of(following[0]) & {"origin", "race_color", "aged"})
    return is_list and _describes_person(following[:1], following[1:])
