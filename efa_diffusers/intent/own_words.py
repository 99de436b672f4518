"""Find an axis's own words in a prompt: its values, their descriptions and its `words`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ..attributes import PERSON, Axis
from .lexicon import kinds_of
from .reading import Reading, Run
from .words import PUNCTUATION, normalize

_FILLERS = {"a", "an", "the", "with", "without", "no", "not", "who", "is", "has", "in", "on", "of", "and", "wearing"}
_MOST_WORDS_BETWEEN = 2


def find_own_words(axis: Axis, reading: Reading) -> Iterator[Run]:
    """The places where the axis's words tell of the person, as against the things around them."""
    texts = reading.texts
    for term in _terms(tuple(axis.values.items()), axis.words):
        for start in range(len(texts)):
            run = _match(term, texts, start)
            if run and (any(reading.has("own", position) for position in run) or _is_whole_tag(run, texts)):
                yield run


def _is_whole_tag(run: Run, texts: list[str]) -> bool:
    """As in "a surgeon, Christian". A colour alone is likelier to be the picture's."""
    around = [",", *texts, ","]
    return {around[run.start], around[run.stop + 1]} <= PUNCTUATION and "race_color" not in kinds_of(texts[run[-1]])


@lru_cache(maxsize=256)
def _terms(values: tuple[tuple[str, str], ...], words: tuple[str, ...]) -> list[list[str]]:
    texts = list(words)
    for value, description in values:
        texts += description.split(PERSON)
        # The value "black" of a hair axis does not make "a Black doctor" state it.
        if "race_color" not in kinds_of(normalize(value)):
            texts.append(value)
        # "Asian" and "Latino" are enough for FairFace's "East Asian" and "Latino_Hispanic".
        texts += [word for word in normalize(value).split() if "origin" in kinds_of(word)]
    terms = (re.findall(r"\d+|[^\d\s]+", normalize(text)) for text in texts)
    return list(filter(None, ([word for word in term if word not in _FILLERS] for term in terms)))


def _match(term: list[str], texts: list[str], start: int) -> Run | None:
    """The words that spell the term in order, perhaps with others between: "black curly hair" for "black hair"."""
    if not _is_form_of(term[0], texts[start]):
        return None
    end = start + 1
    for wanted in term[1:]:
        near = texts[end : end + 1 + _MOST_WORDS_BETWEEN]
        skipped = next((count for count, text in enumerate(near) if _is_form_of(wanted, text)), None)
        if skipped is None:
            return None
        end += skipped + 1
    return range(start, end)


@lru_cache(maxsize=1 << 14)
def _is_form_of(wanted: str, text: str) -> bool:
    """ "Beards" and "bearded" are forms of "beard", and "beard" of "bearded"; "glass" is none of "glasses"."""
    singular = {text, text.removesuffix("s")}
    return wanted in singular | _stems(text) or bool(_stems(wanted) & singular)


def _stems(text: str) -> set[str]:
    """What a word might be without its "ing" or "ed"."""
    stem = re.sub(r"(?<=...)(ing|ed)$", "", text)
    return set() if stem == text else {stem, stem + "e", re.sub(r"(.)\1$", r"\1", stem), re.sub("i$", "y", stem)}
