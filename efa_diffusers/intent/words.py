"""Split a prompt into words, keeping a listed phrase such as "nurse shark" or "New York" as one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .lexicon import kinds_of, phrase_starts
from .spelling import POSSESSIVE, normalize

_LONGEST_PHRASE = 5
_TOKEN = re.compile(
    rf"""
    <[^<>]{{0,200}}> | :\s*-?[\d.]+                 # "<lora:name:1>", and the weight in "(male:1.3)"
    | (?P<word> \d+(?=[^\W\d_]{{3}})                # the count in "1girl"
              | [^\W_](?:[^\W_]|[\u0300-\u036f])* )
      (?P<possessive> {POSSESSIVE} | (?<=[sS])['’](?=\s) )?
    | (?P<conjunction> & )
    | (?P<bracket> [][(){{}}] )
    | (?P<pause> [,;:.!?|/\n—–，、。] | (?<=\s)-(?=\s) )
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Word:
    text: str
    """Normalized; a pause of any kind is a comma."""
    start: int
    end: int
    kinds: frozenset[str]
    capitalized: bool = False
    """Whether it has a capital that suggests a name."""
    possessive: bool = False
    after_bracket: bool = False

    def is_(self, *kinds: str) -> bool:
        """Whether the word is of any of these kinds."""
        return not self.kinds.isdisjoint(kinds)


def split_words(prompt: str) -> list[Word]:
    singles = list(_single_words(prompt))
    words = []
    position = 0
    while position < len(singles):
        word, length = _longest_entry(singles[position : position + _LONGEST_PHRASE])
        words.append(word)
        position += length
    return words


def _single_words(prompt: str) -> Iterator[Word]:
    is_title_case = re.search(r"\b[a-z]", prompt) is None
    starts_clause = True
    after_bracket = False
    abbreviation_end = -1
    for match in _TOKEN.finditer(prompt):
        if match["pause"] and not (match["pause"] == "." and match.start() == abbreviation_end):
            yield Word(",", *match.span(), frozenset({"pause"}))
            starts_clause = True
        elif match["bracket"]:
            after_bracket = True
        elif match["conjunction"]:
            yield Word("and", *match.span(), kinds_of("and"))
        elif match["word"] and (text := normalize(match["word"])):
            kinds = kinds_of(text)
            capital_is_routine = "ordinary" in kinds and (is_title_case or starts_clause)
            capitalized = match["word"][0].isupper() and not (match["word"].isupper() or capital_is_routine)
            word = Word(text, *match.span("word"), kinds, capitalized, bool(match["possessive"]), after_bracket)
            starts_clause = after_bracket = False
            if word.is_("honorific") or (len(text) == 1 and text.isalpha()) or text == "st":
                abbreviation_end = match.end()
            yield word


def _longest_entry(words: list[Word]) -> tuple[Word, int]:
    """The longest listed phrase that `words` begin with, and how many of them it takes."""
    first = words[0]
    if first.text in phrase_starts():
        for length in range(len(words), 1, -1):
            last = words[length - 1]
            text = " ".join(word.text for word in words[:length])
            if "," not in text and (kinds := kinds_of(text)):
                return replace(first, text=text, end=last.end, kinds=kinds, possessive=last.possessive), length
    return first, 1
