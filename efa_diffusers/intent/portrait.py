"""Sort a prompt's words into those that describe its one person and the rest."""

from dataclasses import dataclass
from itertools import pairwise

from .people import Cast
from .phrases import Phrase, is_modifier
from .words import Word

_PREDICATES = ("aged", "race_color", "gendered", "number", "adverb")


@dataclass(frozen=True)
class Portrait:
    """What a prompt says of its one person."""

    words: list[Word]
    phrases: list[Phrase]
    mentions: list[Phrase]
    descriptions: list[list[Word]]
    """Runs of words that describe the person, as against the things around them."""
    belongings: list[Phrase]
    """What the person has or wears."""


def portray(words: list[Word], phrases: list[Phrase], cast: Cast) -> Portrait:
    mentions = {*cast.mentions, cast.implied}
    descriptions: list[list[Word]] = []
    belongings: list[Phrase] = []
    about_person: set[Phrase | None] = set()
    for phrase in phrases:
        previous = phrase.previous
        if phrase in mentions or phrase.head.is_("trait") or _is_predicate(phrase, previous in about_person):
            about_person.add(phrase)
            descriptions += [_words_about_head(phrase), phrase.sequel]
        continues_list = phrase.follows("and") and bool(belongings) and belongings[-1] is previous
        is_an_animals = previous is not None and previous.head.is_("animal") and not phrase.is_tag
        if (phrase.is_tag or phrase.linked_by("possessing") or continues_list) and not is_an_animals:
            belongings.append(phrase)
    in_phrases = {word.start for phrase in phrases for word in phrase.words}
    # A verb that opens a clause is the person's: "a nurse, smiling".
    descriptions += (
        [word]
        for before, word in pairwise(words)
        if before.is_("pause") and word.is_("participle") and word.start not in in_phrases
    )
    return Portrait(words, phrases, cast.mentions, descriptions, belongings)


def _is_predicate(phrase: Phrase, after_person: bool) -> bool:
    """Whether the phrase has no noun of its own, and so describes the person: "a nurse, tall, Asian"."""
    if phrase.determiner or not all(is_modifier(word) or word.is_(*_PREDICATES) for word in phrase.words):
        return False
    if phrase.is_tag and (phrase.link or phrase.previous is None):
        is_color_scheme = phrase.head.is_("color") and any(
            near and near.head.is_("color") for near in (phrase.previous, phrase.next)
        )
        return not is_color_scheme
    return after_person and (not phrase.link or phrase.linked_by("equating") or phrase.follows("and", "looking"))


def _words_about_head(phrase: Phrase) -> list[Word]:
    """The phrase without the modifiers that belong to another of its words: the "black" of "a black-haired nurse"."""
    words = [word for word, after in pairwise(phrase.words) if not _describes_next(word, after, phrase)]
    return [*words, phrase.head]


def _describes_next(word: Word, after: Word, phrase: Phrase) -> bool:
    if word.is_("race_color") and after is not phrase.head and not after.is_("skin", "race_color", "gendered"):
        # In "black hair girl" the hair is black; in "a Black hair stylist" the stylist is.
        is_tag_style = phrase.determiner is None or phrase.head.is_("generic")
        is_a_parts = is_tag_style and (after.is_("body", "clothing") or after.text == "background")
        return is_a_parts or after.is_("adorned", "color") or after.text == "clad"
    if word.is_("origin"):
        return after.is_("culture") or (word.is_("language") and after.is_("teacher"))
    return word.is_("age_group") and after.is_("carer")
