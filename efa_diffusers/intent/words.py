"""Split a prompt into words, in one spelling for prompts and word lists alike."""

import re
import unicodedata
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    <\w+:[^<>]{0,200}> | :+\s*-?\d[\d.]*            # "<lora:name:1>", and the weight in "(male:1.3)"
    | (?P<word> \d+ | [^\W\d_](?:[^\W\d_]|[\u0300-\u036f])* )
    | (?P<pause> [,;:!?|\n—–，、。] | (?<=\s)\+(?=\s) )
    | (?P<mark> [.'’"“”&] )
    | (?P<emoji> [♀♂\U0001F300-\U0001FAFF] )
    """,
    re.VERBOSE,
)
_MARKS = {"’": "'", "“": '"', "”": '"', "&": "and"}
_SKIN_TONES = "🏻🏼🏽🏾🏿"
PUNCTUATION = frozenset(",.'\"")


class Word(NamedTuple):
    text: str
    """In lower case and without accents. A pause of any kind is a comma, and an emoji is its name."""
    start: int
    end: int


def normalize(text: str) -> str:
    """Lower-case, unaccented words between single spaces: "Pelé's team-mate" gives "pele team mate"."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"['’][sS](?![^\W_])", "", letters).casefold()))


def split_words(prompt: str) -> list[Word]:
    """The words and punctuation, without the brackets, weights and hyphens that change nothing about who is there."""
    words: list[Word] = []
    for match in _TOKEN.finditer(prompt):
        text = _spelling(match)
        is_repeat = text in PUNCTUATION and (words[-1].text == text if words else text != '"')
        if text and not is_repeat:
            words.append(Word(text, *match.span()))
    return words


def _spelling(match: re.Match[str]) -> str:
    match match.lastgroup, match.group():
        case "word", text:
            return normalize(text)
        case "pause", _:
            return ","
        case "mark", text:
            return _MARKS.get(text, text)
        case "emoji", text:
            return "skin tone" if text in _SKIN_TONES else normalize(unicodedata.name(text, "")).removesuffix(" sign")
    return ""
