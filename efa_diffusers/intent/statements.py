"""Find the words with which a prompt states an axis, knowing English's words for gender, race and age."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, takewhile

from ..attributes import Axis
from .names import is_credit
from .own_words import find_own_words
from .phrases import Phrase
from .portrait import Portrait
from .words import Word

_YEARS = r"(\d{1,2}|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty)"
_DECADE = r"([1-9]0s?|teens|(twen|thir|for|fif|six|seven|eigh|nine)ties)"
_AGE_IN_YEARS = re.compile(
    rf"(\d+ ?(yo|y ,? ?o)|aged? (, |of )?{_YEARS}|{_YEARS} something"
    rf"|in (his|her|their) (early |mid |late )?{_DECADE})\b"
)

_HOMELAND = re.compile(r"(, )?(who is )?(from|born in)")

Statements = Iterator[list[Word]]
"""Runs of words, each of which states an axis."""


def find_statement(axis: Axis, portrait: Portrait) -> list[Word]:
    """The first words that state the axis; none if the prompt leaves it open."""
    built_in = _BUILT_IN.get(axis.name.casefold(), lambda _: iter(()))
    return next(chain(built_in(portrait), find_own_words(axis, portrait)), [])


def _described_as(portrait: Portrait, *kinds: str) -> Statements:
    return ([word] for words in portrait.descriptions for word in words if word.is_(*kinds))


def _gender(portrait: Portrait) -> Statements:
    # Missing a gender is the worst error, so its plainest words count unless they clearly belong to something else.
    elsewhere = {word.start for phrase in portrait.phrases if _has_its_own_gender(phrase) for word in phrase.words}
    for word in portrait.words:
        if word.is_("gender_word") and word.start not in elsewhere and (word.possessive or not word.is_("plural")):
            yield [word]
    yield from _described_as(portrait, "gendered")
    yield from ([phrase.head] for phrase in portrait.belongings if phrase.head.is_("facial_hair"))


def _has_its_own_gender(phrase: Phrase) -> bool:
    """Whether a gender in the phrase is an animal's, an artist's or that of "a women's hospital"."""
    head, after = phrase.head, phrase.next
    if phrase.is_tag or head.is_("pronoun"):
        return False
    if head.possessive and after is not None:
        return not after.head.is_("person", "body", "portrait")
    if phrase.follows("by") and is_credit(phrase):
        return True
    if len(phrase.words) > 3 or head.is_("person", "trait", "body", "picture"):
        return False
    is_object = phrase.linked_by("participle", "present_tense") and not phrase.linked_by("possessing", "equating")
    return head.is_("animal") or (is_object and any(word.text in ("male", "female") for word in phrase.words))


def _race(portrait: Portrait) -> Statements:
    yield from _skin_tones(portrait.words)
    yield from _described_as(portrait, "origin", "race_color")
    for phrase in portrait.phrases:
        link = " ".join(word.text for word in phrase.link)
        is_the_persons = link.startswith(",") or (phrase.previous is not None and phrase.previous.head.is_("person"))
        if is_the_persons and phrase.head.is_("country") and _HOMELAND.fullmatch(link):
            yield [phrase.head]


def _skin_tones(words: list[Word]) -> Statements:
    """As in "pale freckled skin", "skin is dark" and "skin tone: olive"."""
    for position, word in enumerate(words):
        if word.is_("skin_tone", "race_color"):
            after = takewhile(lambda later: not later.is_("pause", "function"), words[position + 1 : position + 3])
            yield from ([word, later] for later in after if later.is_("skin"))
        elif word.is_("skin"):
            rest = words[position + 1 : position + 4]
            if rest and rest[0].text in ("is", "tone", "color", "colour"):
                yield from ([word, later] for later in rest if later.is_("skin_tone", "race_color"))


def _age(portrait: Portrait) -> Statements:
    for position in range(len(portrait.words)):
        words = portrait.words[position : position + 5]
        if match := _AGE_IN_YEARS.match(" ".join(word.text for word in words)):
            yield words[: match.group().count(" ") + 1]
    for words in portrait.descriptions:
        for position, word in enumerate(words):
            if word.is_("aged"):
                yield [words[position - 1], word] if position and words[position - 1].is_("number") else [word]
    for phrase in portrait.phrases:
        if phrase.head.text == "senior" or (phrase.head.is_("generic") and phrase.words[0].text == "senior"):
            yield phrase.words  # unlike "a senior engineer"


_BUILT_IN: dict[str, Callable[[Portrait], Statements]] = {"gender": _gender, "race": _race, "age": _age}
