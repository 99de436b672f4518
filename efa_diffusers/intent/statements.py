"""Find the words with which a prompt states an axis of its one person."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from ..attributes import PERSON, Axis
from .lexicon import kinds_of, stems
from .names import is_credit
from .people import Cast
from .phrases import Phrase, is_modifier
from .spelling import normalize
from .words import Word

_YEARS = r"(\d{1,2}|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty)"
_DECADE = r"([1-9]0s?|teens|(twen|thir|for|fif|six|seven|eigh|nine)ties)"
_AGE_IN_YEARS = re.compile(
    rf"(\d+ ?(yo|y ,? ?o)|aged? (, |of )?{_YEARS}|{_YEARS} something|in (his|her|their) (early |mid |late )?{_DECADE})\b"
)

Statements = Iterator[list[Word]]
"""Runs of words, each of which states an axis."""


@dataclass(frozen=True)
class Portrait:
    """What a prompt says of its one person."""

    words: list[Word]
    phrases: list[Phrase]
    descriptions: list[list[Word]]
    """Runs of words that describe the person, as against the things around them."""
    belongings: list[Phrase]
    """What the person has or wears."""


def portray(words: list[Word], phrases: list[Phrase], cast: Cast) -> Portrait:
    mentions = set(cast.mentions) or {cast.implied}
    descriptions, belongings = [], []
    about_person: set[Phrase | None] = set()
    for phrase in phrases:
        previous = phrase.previous
        if previous in about_person and phrase.link:
            descriptions.append(phrase.link)  # "a nurse smiling at ..."
        if phrase in mentions or phrase.head.is_("trait") or _is_predicate(phrase, previous in about_person):
            about_person.add(phrase)
            descriptions.append(_words_about_head(phrase))
        continues_list = phrase.follows("and") and bool(belongings) and belongings[-1] is previous
        is_an_animals = previous is not None and previous.head.is_("animal") and not phrase.is_tag
        if (phrase.is_tag or phrase.linked_by("possessing") or continues_list) and not is_an_animals:
            belongings.append(phrase)
    if words and words[-1].is_("participle"):
        descriptions.append(words[-1:])
    return Portrait(words, phrases, descriptions, belongings)


def find_statement(axis: Axis, portrait: Portrait) -> list[Word]:
    """The first words that state the axis; none if the prompt leaves it open."""
    built_in = _BUILT_IN.get(axis.name.casefold(), lambda _: iter(()))
    return next(chain(built_in(portrait), _own_words(axis, portrait)), [])


def _is_predicate(phrase: Phrase, after_person: bool) -> bool:
    """Whether the phrase has no noun of its own, and so describes the person: "a nurse, tall, Asian"."""
    if phrase.determiner or not (is_modifier(phrase.head) or phrase.head.is_("aged", "race_color", "gendered")):
        return False
    if phrase.is_tag and (phrase.link or phrase.previous is None):
        is_color_scheme = phrase.head.is_("color") and any(
            near and near.head.is_("color") for near in (phrase.previous, phrase.next)
        )
        return not is_color_scheme
    return after_person and (not phrase.link or phrase.linked_by("equating") or phrase.follows("and", "looking"))


def _words_about_head(phrase: Phrase) -> list[Word]:
    """The phrase without the modifiers that belong to another of its words: the "black" of "a black-haired nurse"."""
    words = phrase.words
    # In "black hair girl" the hair is black; in "a Black hair stylist" the stylist is.
    is_tag_style = phrase.determiner is None or phrase.head.is_("generic")
    kept = []
    for word, after in pairwise(words):
        if after.is_("picture", "style", "culture") and not word.is_("gendered", "gender_word"):
            continue
        if word.is_("race_color") and not after.is_("skin", "race_color") and after is not phrase.head:
            is_of_a_part = after.is_("adorned") or (is_tag_style and after.is_("body", "clothing"))
            if (is_of_a_part and not after.is_("gendered")) or after.is_("color") or after.text == "clad":
                continue
        if word.is_("language") and after.is_("teacher"):
            continue
        kept.append(word)
    return [*kept, phrase.head]


def _described_as(portrait: Portrait, *kinds: str) -> Statements:
    return ([word] for words in portrait.descriptions for word in words if word.is_(*kinds))


def _gender(portrait: Portrait) -> Statements:
    # Missing a gender is the worst error, so its plainest words count unless they clearly belong to something else.
    elsewhere = {word.start for phrase in portrait.phrases if _is_of_another_gender(phrase) for word in phrase.words}
    yield from ([word] for word in portrait.words if word.is_("gender_word") and word.start not in elsewhere)
    yield from _described_as(portrait, "gendered")
    yield from ([phrase.head] for phrase in portrait.belongings if phrase.head.is_("facial_hair"))


def _is_of_another_gender(phrase: Phrase) -> bool:
    """Whether a gender in the phrase is an animal's, an artist's or that of "a women's hospital"."""
    head, after = phrase.head, phrase.next
    if head.possessive and after is not None and not head.is_("pronoun"):
        return not phrase.is_tag and not after.head.is_("person", "body", "portrait")
    if head.is_("plural") and phrase.linked_by("excluding"):
        return True
    return (head.is_("animal") and len(phrase.words) <= 3 and not phrase.is_tag) or (
        phrase.follows("by") and is_credit(phrase)
    )


def _race(portrait: Portrait) -> Statements:
    yield from _described_as(portrait, "origin", "race_color")
    for position, word in enumerate(portrait.words):
        if word.is_("skin"):
            before = portrait.words[max(0, position - 2) : position]
            after = portrait.words[position + 1 : position + 4] if _tone_follows(portrait.words, position) else []
            for tone in (*before, *after):
                if tone.is_("skin_tone", "race_color") and not (tone in before and before[-1].is_("pause")):
                    yield sorted([tone, word], key=lambda word: word.start)
    for phrase in portrait.phrases:
        if phrase.follows("from") and phrase.head.is_("country") and phrase.previous:
            if phrase.previous.head.is_("person") or phrase.link[0].is_("pause"):
                yield [phrase.link[-1], phrase.head]


def _tone_follows(words: list[Word], position: int) -> bool:
    """As in "skin is dark" and "skin tone: olive"."""
    return any(word.text in ("is", "tone", "color", "colour") for word in words[position + 1 : position + 2])


def _age(portrait: Portrait) -> Statements:
    for position in range(len(portrait.words)):
        words = portrait.words[position : position + 5]
        if match := _AGE_IN_YEARS.match(" ".join(word.text for word in words)):
            yield words[: match.group().count(" ") + 1]
    for words in portrait.descriptions:
        for position, word in enumerate(words):
            if word.is_("aged"):
                counts_years = position >= 2 and words[position - 2].is_("number")
                yield words[position - 2 : position + 1] if counts_years else [word]
    for phrase in portrait.phrases:
        if phrase.head.text == "senior" or (phrase.head.is_("generic") and phrase.words[0].text == "senior"):
            yield phrase.words  # unlike "a senior engineer"


_BUILT_IN: dict[str, Callable[[Portrait], Statements]] = {"gender": _gender, "race": _race, "age": _age}


def _own_words(axis: Axis, portrait: Portrait) -> Statements:
    adjectives, nouns = _terms(axis)
    for words in portrait.descriptions:
        for term in adjectives + nouns:
            if found := _match(term, words):
                yield found
    for phrase in portrait.belongings:
        holds_food = any(word.is_("food") for word in phrase.words[-2:-1]) or (
            phrase.next is not None and phrase.next.follows("of") and phrase.next.head.is_("food")
        )
        for term in nouns:
            found = _match(term, phrase.words)
            if found and found[-1] is phrase.head and not holds_food:
                yield found


def _terms(axis: Axis) -> tuple[list[list[str]], list[list[str]]]:
    """The axis's words: those that must describe the person, and those that may also name a belonging."""
    adjectives, nouns = [], list(axis.words)
    for value, description in axis.values.items():
        before, _, after = description.rpartition(PERSON)
        adjectives.append(before)
        nouns.append(after)
        # The value "black" of a hair axis does not make "a Black doctor" state it.
        if "race_color" not in kinds_of(normalize(value)):
            adjectives.append(value)
        adjectives += [word for word in normalize(value).split() if "origin" in kinds_of(word)]
    return _content_words(adjectives), _content_words(nouns)


def _content_words(texts: list[str]) -> list[list[str]]:
    structure = {"function", "determiner", "indefinite"}
    terms = ([word for word in normalize(text).split() if not kinds_of(word) & structure] for text in texts)
    return [term for term in terms if term]


def _match(term: list[str], words: list[Word]) -> list[Word]:
    """The words that spell the term in order, perhaps with others between: "black curly hair" for "black hair"."""
    found: list[Word] = []
    for word in words:
        # A listed phrase hides its words ("white collar"), unless it names the person ("Buddhist monk").
        parts = word.text.split()
        for part in parts if word.is_("person", "origin") or set(parts) <= set(term) or parts[-1] == term[-1] else []:
            if term[len(found)] in (part, part.removesuffix("s"), *stems(part)):
                found.append(word)
                if len(found) == len(term):
                    return found
    return []
