"""Find a named person who is in the picture, as against an artist, a brand or a place."""

from .phrases import Phrase, is_modifier
from .words import Word


def is_credit(phrase: Phrase) -> bool:
    """Whether the phrase says who made the picture, or whose style it has."""
    for _ in range(8):  # back along "by A and B and C"
        is_listed = phrase.follows("and") and len(phrase.link) == 1
        is_surname = not (phrase.link or phrase.determiner) and phrase.head.capitalized
        if not (phrase.previous and (is_listed or is_surname)):
            break
        phrase = phrase.previous
    if phrase.follows("by"):
        opens_clause = phrase.link[0].is_("pause") and not phrase.head.is_("person", "group")  # ", etched by Dürer"
        return opens_clause or all(word.is_("making") or not word.is_("participle") for word in phrase.link)
    if phrase.follows("a la") or (phrase.follows("of") and phrase.previous and phrase.previous.head.is_("style")):
        return True
    after = phrase.next
    if after is None or after.link or phrase.head.is_("person"):
        return False
    # "Wes Anderson style", "Rembrandt lighting", "a Vermeer painting of a maid"
    return (
        after.head.is_("style")
        or after.head.text == "lighting"
        or (after.head.is_("picture") and bool(after.complement))
    )


def find_name(phrase: Phrase, *, leads: bool) -> list[Word]:
    """The words with which the phrase names someone in the picture, if it does.

    Args:
        phrase: A phrase that is no credit.
        leads: Whether it is the prompt's first, but for words about the picture.
    """
    words, head = phrase.words, phrase.head
    after_person = phrase.previous is not None and phrase.previous.head.is_("person", "maybe_person")
    if after_person and phrase.linked_by("naming"):
        return words
    if not leads:
        is_style_tag = phrase.is_tag and head.is_("artist") and (bool(phrase.link) or words[0].after_bracket)
        is_common_noun = phrase.is_indefinite and len(words) == 1  # "with a black panther"
        if is_style_tag or is_common_noun or phrase.linked_by("placing", "excluding"):
            return []
    if head.is_("famous") or (head.is_("name") and " " in head.text):
        return [head]
    for position, word in enumerate(words[:-1]):
        if word.is_("honorific"):
            return words[position:]
    return _guess_name(phrase, leads=leads, after_person=after_person)


def _guess_name(phrase: Phrase, *, leads: bool, after_person: bool) -> list[Word]:
    """An unlisted name. The surer the prompt is to have a person here, the less like a name the words need look."""
    words = phrase.words
    is_bare = phrase.determiner is None and len(words) <= 3
    is_strange = is_bare and len(words) > 1 and all(_is_proper(word, places=True) for word in words)

    title = phrase.previous if after_person and not phrase.link else None
    has_title = title is not None and not (title.is_indefinite or title.head.possessive)
    if has_title and is_bare and _is_proper(words[0], places=True):  # "President Lincoln"
        return words if is_strange or words[0].capitalized or words[0].is_("name", "given_name", "place") else []

    after = phrase.next
    if leads and is_bare and after and after.head.is_("person"):
        if after.linked_by("equating") and any(map(_is_proper, words)):  # "... as a nurse"
            return words
        has_article = after.determiner is not None and after.determiner.text in ("a", "an", "the")
        if after.is_tag and _is_proper(phrase.head) and (is_strange or has_article):  # "..., prime minister"
            return words

    # Amid other tags a name is likelier to be an artist's.
    is_apposed = after_person and phrase.is_tag and not (after and after.is_tag and phrase.link)
    is_company = phrase.linked_by("accompanying") and not phrase.determiner
    if not (leads or is_apposed or is_company or phrase.linked_by("equating")):
        return []
    if is_bare and len(words) == 1:
        is_name = words[0].is_("name", "given_name") and not words[0].is_("person", "adjective")
        return words if is_name and _is_proper(words[0]) else []
    is_capitalized_pair = is_strange and all(word.capitalized and not word.is_("ordinary") for word in words)
    return words if is_capitalized_pair else _full_name(phrase)


def _is_proper(word: Word, *, places: bool = False) -> bool:
    """Whether the word could be part of a name, being no ordinary word or having a capital."""
    if word.is_("jargon", "picture", "origin") or (word.is_("place") and not places):
        return False
    return word.text.isalpha() and (word.capitalized or not word.is_("ordinary", "person"))


def _full_name(phrase: Phrase) -> list[Word]:
    """A given name and a surname at the end of the phrase: "Pedro Pascal", "a young emma stone"."""
    words = phrase.words
    for start in range(max(0, len(words) - 4), len(words) - 1):
        given, *surname = words[start:]
        if not given.is_("given_name") or given.is_("jargon", "picture") or surname[-1].is_("jargon", "picture"):
            continue
        if all(_is_proper(word, places=True) or word.text in ("de", "van", "la", "el") for word in surname):
            is_adjective = is_modifier(given) and (phrase.determiner is not None or not given.is_("origin"))
            if _is_proper(given, places=True) or not (is_adjective or surname[-1].is_("ordinary")):
                return words[start:]
        elif len(surname) == 1 and phrase.determiner is None and _is_proper(given) and not given.is_("ordinary"):
            return words[start:]
    return []
