"""The kinds that a word belongs to, from the lists in `data/`."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

DATA = Path(__file__).parent / "data"

_PLURAL_ENDINGS = {"s": "", "sses": "ss", "shes": "sh", "ches": "ch", "xes": "x", "oes": "o", "ies": "y"}
_PLURAL_ENDINGS |= {"wives": "wife", "elves": "elf", "ieves": "ief"}
_PLURAL_ENDINGS |= {"men": "man", "children": "child", "people": "person"}
_NOUN_KINDS = frozenset(
    {"noun", "compound", "person", "maybe_person", "group", "animal", "creature", "body", "clothing", "food", "picture"}
    | {"gender_word", "gendered", "aged", "facial_hair", "style"}
)
_ORDINARY_KINDS = {"noun", "verb", "adjective", "adverb", "participle", "function", "determiner", "jargon", "picture"}
_ORDINARY_KINDS |= {"compound", "animal", "clothing"}
_AGENT_ENDINGS = ("er", "ist", "ian", "preneur")
_SHORT_PERSON_ENDINGS = ("man", "boy", "girl", "lady", "mom", "dad", "wife")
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
def phrase_starts() -> frozenset[str]:
    """The first word of each listed phrase, so that other words need no search for one."""
    return frozenset(entry.partition(" ")[0] for words in word_lists().values() for entry in words if " " in entry)


@lru_cache(maxsize=1 << 14)
def kinds_of(text: str) -> frozenset[str]:
    """Every kind that a normalized word or phrase belongs to, in whichever inflection. Empty for an unknown phrase."""
    kinds = _listed(text)
    kinds |= _kinds_as_plural(text, kinds)
    if "person" in kinds:
        kinds.add("noun")
    if " " in text:
        if "person" in kinds:  # a "prince consort" is as gendered as a prince
            kinds.update(*(kinds_of(word) & {"gendered", "gender_word", "aged"} for word in text.split()))
    else:
        kinds |= _kinds_as_participle(text)
        if not kinds - {"plural"}:
            kinds |= _kinds_as_coinage(text)
    if kinds & _ORDINARY_KINDS and "plain_name" not in kinds:
        kinds.add("ordinary")
    if "person" in kinds and text.endswith(_GENDERED_ENDINGS) and not text.endswith(_FALSE_GENDERED_ENDINGS):
        kinds.add("gendered")
    if text.isdecimal():
        kinds.add("number")
    return frozenset(kinds)


def _kinds_as_plural(text: str, own_kinds: set[str]) -> set[str]:
    if text.endswith("ss") or own_kinds & {"person", "compound", "function", "determiner", "famous"}:
        return set()
    kinds: set[str] = set()
    for plural, singular in _PLURAL_ENDINGS.items():
        if text.endswith(plural) and len(stem := text.removesuffix(plural) + singular) > 2:
            found = _listed(stem) or _kinds_as_coinage(stem)
            kinds |= found & _NOUN_KINDS
            if found & _NOUN_KINDS:
                kinds.add("plural")
            if "verb" in found:
                kinds |= {"verb", "present_tense"} | found & {"mostly_verb"}
    return kinds


def _kinds_as_participle(text: str) -> set[str]:
    kinds = set()
    for stem in stems(text):
        found = _listed(stem)
        if "verb" in found:
            kinds.add("participle")
        if text.endswith("ed") and found & {"body", "clothing"}:
            kinds |= {"ordinary", "adorned"}  # "haired", "gloved"
    return kinds


def stems(text: str) -> Iterator[str]:
    """What a word might be without its "ing" or "ed"."""
    for ending in ("ing", "ed"):
        if text.endswith(ending) and len(stem := text.removesuffix(ending)) > 1:
            yield from (stem, stem + "e")
            if stem[-1] == stem[-2]:
                yield stem[:-1]
            if stem[-1] == "i":
                yield stem[:-1] + "y"


def _kinds_as_coinage(text: str) -> set[str]:
    """Guess at an unlisted word from its ending: "telemarketer", "bioengineer", "stuntwoman"."""
    if " " in text or len(text) < 6:
        return set()
    for start in range(max(3, len(text) - 12), len(text) - 2):
        found = _listed(text[start:])
        if "person" in found and (len(text) - start > 4 or text[start:] in _SHORT_PERSON_ENDINGS):
            return {"person"} | found & {"gendered", "gender_word"}
    return {"agent"} if text.endswith(_AGENT_ENDINGS) else set()
