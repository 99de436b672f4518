"""Find a named person who is in the picture, as against an artist, a brand or a place."""

from .phrases import Phrase, is_modifier
from .words import Word


def is_credit(phrase: Phrase) -> bool:
    """Whether the phrase says who made the picture, or whose style it has."""
    for _ in range(8):  # back along "by A and B and C"
        if not (phrase.follows("and") and len(phrase.link) == 1 and phrase.previous):
            break
        phrase = phrase.previous
    if phrase.follows("by"):
        return all(word.is_("making", "pause") or not word.is_("participle") for word in phrase.link)
    if phrase.follows("a la") or (phrase.follows("of") and phrase.previous and phrase.previous.head.is_("style")):
        return True
    after = phrase.next
    if after is None or after.link or phrase.head.is_("person"):
        return False
    # "Wes Anderson style", "Rembrandt lighting", "a Vermeer painting of a maid"
    is_of_something = after.next is not None and after.next.follows("of")
    return after.head.is_("style") or after.head.text == "lighting" or (after.head.is_("picture") and is_of_something)


def find_name(phrase: Phrase, *, leads: bool) -> list[Word]:
    """The words with which the phrase names someone in the picture, if it does.

    Args:
        phrase: A phrase that is no credit.
        leads: Whether it is the prompt's first, but for words about the picture.
    """
    words = phrase.words
    if phrase.linked_by("naming") and phrase.previous and not phrase.previous.head.is_("animal"):
        return words if phrase.previous.head.is_("person") else []
    if phrase.linked_by("placing", "excluding") and not leads:
        return []

    previous = phrase.previous
    after_person = previous is not None and previous.head.is_("person")
    is_apposed = after_person and not phrase.link  # "President Lincoln"
    is_credit_tag = phrase.is_tag and not leads and not is_apposed and phrase.head.is_("artist")
    if is_credit_tag:
        return []
    if phrase.head.is_("famous") or (phrase.head.is_("name") and " " in phrase.head.text):
        return [phrase.head]
    for position, word in enumerate(words[:-1]):
        if word.is_("honorific"):
            return words[position:]

    # The rest are guesses, so they count only where a person is expected.
    if is_apposed and not phrase.determiner and _is_proper(words[0], places=True):
        return words if words[0].capitalized or words[0].is_("name", "given_name", "place") else []
    is_described = _is_described_as_person(phrase)
    if leads or is_described or phrase.linked_by("accompanying", "equating") or (after_person and phrase.is_tag):
        if name := _full_name(phrase):
            return name
        is_alone = len(words) == 1 and phrase.determiner is None
        if is_alone and words[0].is_("name", "given_name") and _is_proper(words[0]):
            return words
    if leads and is_described and phrase.determiner is None and len(words) <= 3 and _is_proper(phrase.head):
        return words
    return []


def _is_proper(word: Word, *, places: bool = False) -> bool:
    """Whether the word could be part of a name, being no ordinary word or having a capital."""
    if word.is_("jargon", "picture", "number", "origin") or (word.is_("place") and not places):
        return False
    return word.capitalized or not (word.is_("ordinary", "person", "compound") or not word.text.isalpha())


def _is_described_as_person(phrase: Phrase) -> bool:
    """Whether "as a nurse" or ", a nurse" follows."""
    after = phrase.next
    if after is None or not after.head.is_("person"):
        return False
    return after.linked_by("equating") or (after.is_tag and after.determiner is not None)


def _full_name(phrase: Phrase) -> list[Word]:
    """A given name and a surname at the end of the phrase: "Pedro Pascal", "a young emma stone"."""
    words = phrase.words
    for start in range(max(0, len(words) - 4), len(words) - 1):
        given, *surname = words[start:]
        if not given.is_("given_name") or given.is_("jargon", "picture") or surname[-1].is_("jargon", "picture"):
            continue
        if all(_is_proper(word, places=True) or word.text in ("de", "van", "la", "el") for word in surname):
            if given.capitalized or not (is_modifier(given) or given.is_("person")):
                return words[start:]
        elif len(surname) == 1 and phrase.determiner is None and _is_proper(given) and not given.is_("ordinary"):
            return words[start:]
    return []
