"""Find an axis's own words in a prompt: its values, their descriptions and its `words`."""

from collections.abc import Iterator

from ..attributes import PERSON, Axis
from .lexicon import kinds_of, stems
from .phrases import Phrase
from .portrait import Portrait
from .spelling import normalize
from .words import Word

Term = list[str]


def find_own_words(axis: Axis, portrait: Portrait) -> Iterator[list[Word]]:
    adjectives, nouns = _terms(axis)
    for words in portrait.descriptions:
        yield from filter(None, (_match(term, words) for term in adjectives + nouns))
    for phrase in portrait.mentions:  # "a black-haired judge", whose description has lost its colour
        yield from filter(None, (_match(term, phrase.words) for term in nouns if len(term) > 1))
    for phrase in portrait.belongings:
        if not _is_tableware(phrase):
            matches = (_match(term, phrase.words) for term in nouns)
            yield from (found for found in matches if found and found[-1] is phrase.head)
        if phrase.is_tag and not phrase.head.is_("race_color"):
            spelling = " ".join(word.text for word in phrase.words).split()
            if spelling in adjectives:
                yield phrase.words


def _is_tableware(phrase: Phrase) -> bool:
    """Nobody wears "wine glasses" or "glasses of milk"."""
    contents = phrase.words[-2:-1] + ([phrase.complement.head] if phrase.complement else [])
    return any(word.is_("food") and not word.is_("adjective") for word in contents)


def _terms(axis: Axis) -> tuple[list[Term], list[Term]]:
    """The axis's words: those that must describe the person, and those that may also name a belonging."""
    adjectives, nouns = [], list(axis.words)
    for value, description in axis.values.items():
        before, _, after = description.rpartition(PERSON)
        adjectives.append(before)
        nouns.append(after)
        if any("adorned" in kinds_of(word) for word in normalize(before).split()[-1:]):
            nouns.append(before)  # "with a beard" for "bearded"
        # The value "black" of a hair axis does not make "a Black doctor" state it.
        if "race_color" not in kinds_of(normalize(value)):
            adjectives.append(value)
        # "Asian" and "Latino" are enough for FairFace's "East Asian" and "Latino_Hispanic".
        adjectives += [word for word in normalize(value).split() if "origin" in kinds_of(word)]
    return _content_words(adjectives), _content_words(nouns)


def _content_words(texts: list[str]) -> list[Term]:
    structure = {"function", "determiner", "indefinite"}
    terms = ([word for word in normalize(text).split() if not kinds_of(word) & structure] for text in texts)
    return [term for term in terms if term]


def _match(term: Term, words: list[Word]) -> list[Word]:
    """The words that spell the term in order, perhaps with others between: "black curly hair" for "black hair"."""
    found: list[Word] = []
    for word in words:
        for part in _visible_parts(word, term):
            wanted = term[len(found)]
            if wanted in (part, part.removesuffix("s"), *stems(part)) or set(stems(wanted)) & {part, part[:-1]}:
                found.append(word)
                if len(found) == len(term):
                    return found
    return []


def _visible_parts(word: Word, term: Term) -> list[str]:
    """A listed phrase hides its modifiers ("white collar"), unless it names the person ("Buddhist monk")."""
    parts = word.text.split()
    return parts if word.is_("person", "origin") or parts[-1] == term[-1] else parts[-1:]
