"""The kinds that a word belongs to, from the lists in `data/`."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

DATA = Path(__file__).parent / "data"

_LONGEST_PHRASE = 5
_PLURAL_ENDINGS = {"s": "", "sses": "ss", "shes": "sh", "ches": "ch", "xes": "x", "oes": "o", "ies": "y"}
_PLURAL_ENDINGS |= {"wives": "wife", "elves": "elf", "ieves": "ief", "arves": "arf"}
_PLURAL_ENDINGS |= {"men": "man", "children": "child", "people": "person"}
_COUNTABLE = {"compound", "person", "maybe_person", "group", "animal", "creature", "gender_word", "gendered", "aged"}
_COUNTABLE |= {"relative", "partner"}
_GENDERED_ENDINGS = ("man", "boy", "girl", "lady", "maid", "ress", "tess", "dess", "ness", "cess", "trix", "mother")
_FALSE_GENDERED_ENDINGS = ("human", "shaman", "german", "roman", "norman", "ottoman", "freshman", "witness")


@cache
def word_lists() -> dict[str, set[str]]:
    """The derived lists, with the project's own additions and removals."""
    lists = defaultdict(set, {path.stem: set(path.read_text().splitlines()) for path in DATA.glob("derived/*.txt")})
    for path in sorted(DATA.glob("*.toml")):
        tables = tomllib.loads(path.read_text(encoding="utf-8"))
        for table, apply in (("remove", set.difference_update), ("add", set.update)):
            for kind, words in tables.get(table, {}).items():
                apply(lists[kind], map(str.strip, words.split(",")))
    return dict(lists)


def _listed(text: str) -> set[str]:
    return {kind for kind, words in word_lists().items() if text in words}


@cache
def _phrase_starts() -> frozenset[str]:
    return frozenset(entry.partition(" ")[0] for words in word_lists().values() for entry in words if " " in entry)


@lru_cache(maxsize=1 << 14)
def kinds_of(text: str) -> frozenset[str]:
    """Every kind that a normalized word or phrase belongs to, in the singular or the plural."""
    kinds = _listed(text)
    if not (text.endswith("ss") or kinds & {"person", "compound", "famous"}):
        for plural, singular in _PLURAL_ENDINGS.items():
            stem = text.removesuffix(plural) + singular
            if text.endswith(plural) and len(stem) > 2 and (found := _listed(stem) & _COUNTABLE):
                kinds |= found | {"plural"}
    is_person = "person" in kinds or (not kinds and text.endswith(("woman", "girl", "boy")))
    if is_person and text.endswith(_GENDERED_ENDINGS) and not text.endswith(_FALSE_GENDERED_ENDINGS):
        kinds |= {"person", "gendered"}
    return frozenset(kinds)


def kinds_in(words: Sequence[str]) -> list[frozenset[str]]:
    """Each word's kinds. The words of a listed phrase, such as "nurse shark", have the phrase's in place of theirs."""
    kinds: list[frozenset[str]] = []
    while (start := len(kinds)) < len(words):
        longest = min(_LONGEST_PHRASE, len(words) - start) if words[start] in _phrase_starts() else 1
        length = next((n for n in range(longest, 1, -1) if kinds_of(" ".join(words[start : start + n]))), 1)
        found = kinds_of(" ".join(words[start : start + length]))
        kinds += [found | {"phrase"} if length > 1 else found] * length
    return kinds
