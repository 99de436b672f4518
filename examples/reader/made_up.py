"""Training prompts that are made up: from the grammar, and from real prompts with another subject swapped in."""

import random
import re
import string
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from efa_diffusers._shared.occupations import PLACE_OF
from efa_diffusers.intent.lexicon import kinds_of, word_lists
from efa_diffusers.intent.tagger import TAGS
from efa_diffusers.intent.words import split_words

from .corpora import Labelled, Span

_TAG_OF = {tag[0]: tag for tag in TAGS}
_ARTICLES = ("a", "an", "the")
_GENDERED_LOOKS = {"dress", "gown", "skirt", "bikini", "corset", "blouse", "beard", "mustache", "stubble", "handsome"}
_GENDERED_LOOKS |= {
    "miniskirt",
    "tutu",
    "sundress",
    "bodice",
    "saree",
    "sari",
    "hijab",
    "wedding",
    "moustache",
    "goatee",
}
_LIKELY = {"person": {"person", "group"}, "gender": {"gender_word", "gendered"}, "age": {"aged"}}
_SWAPS = [("one", "[p:{job}]"), ("one", "{adjectives}{noun}"), ("named", "{name}"), ("named", "{name} {as} a {job}")]
_SWAPS += [("one", "[p:{job}]"), ("nobody", "{beast}"), ("nobody", "{beast} {costume}"), ("group", "{count}{plural}")]


class Token(NamedTuple):
    text: str
    tags: frozenset[str] = frozenset()
    unknown: frozenset[str] = frozenset()
    """Tags that it may have as well."""


@dataclass(frozen=True)
class Example:
    tokens: list[Token]
    cast: str
    somewhere: frozenset[str] = frozenset()
    """Tags that some word has, where it is not known which."""

    def doubting(self, tags: Iterable[str]) -> Example:
        return replace(self, tokens=[token._replace(unknown=token.unknown.union(tags)) for token in self.tokens])


def tokens_of(prompt: str, marks: Mapping[str, list[Span]]) -> list[Token]:
    return [
        Token(word.text, frozenset(tag for tag, spans in marks.items() if any(a <= word.start < b for a, b in spans)))
        for word in split_words(prompt)
    ]


def _likely_tags(word: str) -> set[str]:
    return {
        tag for tag, kinds in _LIKELY.items() if kinds_of(word) & kinds or (tag == "gender" and word in _GENDERED_LOOKS)
    }


def from_labelled(labelled: Labelled) -> Example:
    """Labels mark enough words to settle a prompt, not every one, so other likely words are left in doubt."""
    tokens = [
        token._replace(unknown=frozenset(_likely_tags(token.text) & labelled.marks.keys()))
        for token in tokens_of(labelled.prompt, labelled.marks)
    ]
    return Example(tokens, labelled.cast).doubting({"own"})


class Grammar:
    def __init__(self, real: list[Labelled], rng: random.Random) -> None:
        self.rng = rng
        self.slots = _listed_slots(real, rng)
        for name in ("grammar.toml", "vocabulary.toml"):
            for slot, text in tomllib.loads((Path(__file__).parent / name).read_text("utf-8")).items():
                choices = re.findall(r"(?:^|\|)\s*(?:(\d+)\*)?([^|]*)", text)
                self.slots[slot] = [choice.strip() for times, choice in choices for _ in range(int(times or 1))]

    def expand(self, template: str) -> str:
        """Fill each {slot}. Spaces go around it, unless a plural's "s" follows."""
        return re.sub(
            r"\{(\w+)\}(s\b)?",
            lambda slot: f" {self.expand(self.rng.choice(self.slots[slot[1]])).strip()}{slot[2] or ''} ",
            template,
        )

    def example(self, cast: str, template: str = "") -> Example:
        marked_up = re.sub(r"\ba(?=\s+(\[\w+:\s*)?[aeiou])", "an", self.expand(template or f"{{{cast}}}"))
        prompt, marks = "", defaultdict(list)
        for letters, marked, plain in re.findall(r"\[(\w+):([^]]*)\]|([^[]+)", marked_up):
            for letter in letters:
                marks[_TAG_OF[letter]].append((len(prompt), len(prompt) + len(marked)))
            prompt += marked + plain
        return Example(tokens_of(prompt, marks), cast)

    def swap_subject(self, real: Example) -> Example | None:
        """A real prompt about one person, now about an occupation, a name or an animal; None if it cannot be."""
        tokens = real.tokens
        noun = [position for position, token in enumerate(tokens) if "person" in token.tags]
        if real.cast != "one" or not noun:
            return None
        cast, template = self.rng.choice(_SWAPS)
        start, end = noun[0], noun[-1] + 1
        while start and tokens[start - 1].tags & {"gender", "race", "age"}:
            start -= 1
        if cast == "named" and start and tokens[start - 1].text in _ARTICLES:
            start -= 1
        if any(_likely_tags(token.text) - {"age"} for token in tokens[:start] + tokens[end:]):
            return None
        return Example(tokens[:start] + self.example(cast, template).tokens + tokens[end:], cast)


def _listed_slots(real: list[Labelled], rng: random.Random) -> dict[str, list[str]]:
    """The slots that come from the reader's word lists and from real prompts."""
    lists = word_lists()
    names = sorted({row.prompt[slice(*span)] for row in real for span in row.marks.get("name", ())})
    credits = (re.search(r"\b(art )?by [\w ,.]{8,70}\b", row.prompt) for row in real if row.cast == "nobody")
    full_names = [name.split() for name in sorted({*names, *lists["famous"]}) if len(name.split()) == 2]
    telling = {"gendered", "gender_word", "origin", "aged", "animal", "group", "race_color"}
    slots = {f"listed_{kind}": sorted(lists[kind]) for kind in ("origin", "animal")}
    slots |= {kind: sorted(lists[kind]) for kind in ("famous", "compound")}
    return slots | {
        "suite_job": sorted(set(PLACE_OF) - {"maid"}),
        "suite_place": sorted(set(PLACE_OF.values())),
        "listed_person": [
            noun
            for noun in sorted(lists["person"])
            if not any(kinds_of(word) & telling for word in (noun, *noun.split()))
        ],
        "listed_gendered": sorted(noun for noun in lists["person"] if kinds_of(noun) == {"person", "gendered"}),
        "real_given_name": [given for given, _ in full_names],
        "real_surname": [surname for _, surname in full_names],
        "real_name": names,
        "real_credit": [credit[0] for credit in credits if credit],
        "misspelt_name": [_misspell(name, rng) for name in sorted(lists["famous"]) * 3 + names],
        "misspelt_animal": [_misspell(name, rng) for name in sorted(lists["animal"]) if len(name) > 5],
        "invented_word": [_misspell(_misspell(name, rng), rng) for name in sorted(lists["origin"])],
    }


def _misspell(text: str, rng: random.Random) -> str:
    at = rng.randrange(1, len(text))
    return text[:at] + rng.choice(["", text[at] * 2, rng.choice(string.ascii_lowercase)]) + text[at + 1 :]
