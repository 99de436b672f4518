"""Derive the prompt reader's word lists from WordNet 3.0 and Faker's given names.

    apt-get install wordnet-base wordnet-sense-index && pip install faker==40.83.0
    python examples/build_lexicon.py

Corrections and additions belong in `efa_diffusers/intent/data/*.toml`, which this script leaves alone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import tyro

from efa_diffusers import intent
from efa_diffusers.intent.spelling import normalize

# The numbers of WordNet's lexicographer files, from lexnames(5WN).
TOPS, LOCATION, OBJECT, PERSON = 3, 15, 17, 18
THINGS = {5: "animal", 8: "body", 13: "food"}
PARTS_OF_SPEECH = {"1": "noun", "2": "verb", "3": "adjective", "4": "adverb", "5": "adjective"}
PERTAINYM = re.compile(r"^\d{8} 01 a \w\w ([A-Za-z]+) [^|]*?\\ (\d{8}) n", re.MULTILINE)
LOCALES = (
    "en", "en_US", "en_GB", "en_IN", "en_NG", "en_KE", "es_ES", "es_MX",
    "fr_FR", "de_DE", "it_IT", "pt_BR", "sv_SE", "tr_TR", "ja_JP", "zh_CN",
)  # fmt: skip
ARTISTS = {"artist", "architect", "film_maker"}
ORIGINS = {"inhabitant", "national", "person_of_color", "Amerindian", "African", "Slav", "Semite", "White", "native"}
ATTRIBUTES = {"white", "black", "brown", "old"}
FUNCTION_WORDS = {"a", "the", "at", "by", "for", "in", "no", "of", "on", "to", "with"}
GENDERS = {"man", "men", "woman", "women", "boy", "girl", "lady", "male", "female"}
GENDERED_GLOSS = re.compile(
    r"(\(.*?\) )?((an?|the|your) )?([\w-]+ ){0,2}?(?<!or )(?<!of )(?<!for )(?<!to )(?<! a )"
    r"(woman|man|girl|boy|female|male|wife|husband|mother|father|sister|brother|daughter|son|lady)\b(?! or |'s|-)"
)


@dataclass(frozen=True)
class Synset:
    file: int
    lemmas: list[str]
    parents: list[str]
    is_instance: bool
    gloss: str


@dataclass(frozen=True)
class Sense:
    """One meaning of a noun."""

    synset: Synset
    ancestors: frozenset[str]
    """The first lemma of this synset and of each one above it."""
    capitalized: bool

    @property
    def is_person(self) -> bool:
        return self.synset.file in (PERSON, TOPS) and "person" in self.ancestors and not self.synset.is_instance

    @property
    def is_name(self) -> bool:
        return self.synset.file == PERSON and self.synset.is_instance


class WordNet:
    """The few things that the lists need from WordNet's database files, whose format is in wndb(5WN)."""

    def __init__(self, folder: Path) -> None:
        lines = (folder / "data.noun").read_text().splitlines()
        self.synsets = {line[:8]: self._parse(line) for line in lines if not line.startswith(" ")}
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.nouns: dict[str, list[Sense]] = defaultdict(list)
        """Each noun's senses, the commonest first."""
        rows = (line.split() for line in (folder / "index.sense").read_text().splitlines())
        for key, offset, _, count in sorted(rows, key=lambda row: int(row[2])):
            lemma, part = key.split("%")[0], PARTS_OF_SPEECH[key.split("%")[1][0]]
            word = normalize(lemma)
            if not re.fullmatch(r"[a-z][a-z ]+", word):
                continue
            self.counts[part][word] += int(count)
            if part == "noun":
                synset = self.synsets[offset]
                self.nouns[word].append(Sense(synset, self._ancestors(offset), lemma not in synset.lemmas))

        self.relational: set[str] = set()
        """Adjectives that pertain to a common noun: "dental"."""
        self.place_adjectives: set[str] = set()
        """Adjectives that pertain to a place: "French"."""
        for lemma, offset in re.findall(PERTAINYM, (folder / "data.adj").read_text()):
            if lemma.islower():
                self.relational.add(lemma)
            elif self.synsets[offset].file == LOCATION:
                self.place_adjectives.add(lemma.lower())

    @staticmethod
    def _parse(line: str) -> Synset:
        fields, gloss = line.split(" | ", 1)
        _, file, _, lemma_count, *rest = fields.split()
        parents = re.findall(r" @i? (\d{8}) n", fields)
        return Synset(int(file), rest[: 2 * int(lemma_count, 16) : 2], parents, " @i " in fields, gloss)

    def _ancestors(self, offset: str) -> frozenset[str]:
        synset = self.synsets[offset]
        return frozenset(synset.lemmas[:1]).union(*map(self._ancestors, synset.parents))


def kinds_of_proper_noun(word: str, senses: list[Sense]) -> Iterable[str]:
    """The lists for a word that is always capitalized, or for a phrase."""
    places = [sense for sense in senses if sense.synset.file in (LOCATION, OBJECT) and sense.synset.is_instance]
    names = [sense for sense in senses if sense.is_name]
    if places:
        yield "place"
        if any(sense.ancestors & {"country", "continent"} for sense in places):
            yield "country"
    elif names and (" " not in word or len(names) == len(senses)):
        yield "name"
        if any(sense.ancestors & ARTISTS and "musician" not in sense.ancestors for sense in names):
            yield "artist"
    elif " " not in word and any(sense.ancestors & ORIGINS for sense in senses):
        yield "origin"


def kinds_of_common_noun(senses: list[Sense]) -> Iterable[str]:
    """The lists that a noun's commonest sense puts it in."""
    first = next((sense for sense in senses if not sense.capitalized), senses[0])
    if not first.is_person and any("chordate" in sense.ancestors for sense in senses[:3]):
        yield "animal"  # WordNet's first turtle is a turtleneck
    if first.is_person:
        yield "person"
        if first.ancestors & {"male", "female"} or GENDERED_GLOSS.match(first.synset.gloss):
            yield "gendered"
    elif first.synset.file in THINGS:
        yield THINGS[first.synset.file]
    elif first.ancestors & {"clothing", "footwear"}:
        yield "clothing"
    elif any(sense.is_person and not sense.capitalized for sense in senses):
        yield "maybe_person"


def given_names() -> set[str]:
    names: set[str] = set()
    for locale in LOCALES:
        provider = import_module(f"faker.providers.person.{locale}").Provider
        names.update(map(normalize, getattr(provider, "first_romanized_names", provider.first_names)))
    return {name for name in names if re.fullmatch("[a-z]{3,}", name)}


def derive(wordnet: WordNet) -> dict[str, set[str]]:
    lists: dict[str, set[str]] = defaultdict(set, given_name=given_names(), relational=wordnet.relational)
    for word, senses in wordnet.nouns.items():
        proper = all(sense.capitalized for sense in senses)
        kinds = set(kinds_of_proper_noun(word, senses)) if proper else set()
        common = [sense for sense in senses if not sense.synset.is_instance]
        if common and kinds <= {"origin"}:
            kinds.update(kinds_of_common_noun(common))
            if proper and " " not in word:
                # Of capitalized words, "Buddhist" is wanted, but not "Benedict" or a Latin genus.
                kinds &= {"origin"} if word in lists["given_name"] else {"origin", "person", "gendered"}
            else:
                kinds.add("compound" if " " in word else "noun")
        for kind in kinds:
            lists[kind].add(word)
    lists["origin"] |= wordnet.place_adjectives - lists["noun"]

    for part in ("verb", "adjective", "adverb"):
        lists[part] = {word for word in wordnet.counts[part] if " " not in word}
    for part in ("verb", "adjective"):
        counts = wordnet.counts[part]
        lists[f"mostly_{part}"] = {word for word in lists["noun"] if counts[word] > wordnet.counts["noun"][word]}

    needless = {word for word in lists["compound"] if not misleads(word, lists)}
    return {kind: words - needless for kind, words in lists.items()}


def misleads(compound: str, lists: dict[str, set[str]]) -> bool:
    """Whether its words, read one by one, give a wrong idea of who is there: "nurse shark", "public speaker"."""
    first, *_, last = words = compound.split()
    has_person = any(word in lists["person"] for word in words)
    if GENDERS.intersection(words):
        return False  # WordNet's "pink lady" is a drink and its "solo man" a fossil; a prompt's are people
    if first in FUNCTION_WORDS or first in ATTRIBUTES or last in ("race", "people"):
        return False  # "in law", "old guard", "Indian race"
    if last in lists["origin"]:
        return False  # WordNet's "West African" is a family of languages
    if first in lists["person"] and last.endswith("ing"):
        return False  # "a valet parking a car"
    if compound in lists["person"]:
        # The others are figures of speech, which a prompt means literally: "live wire", "hot dog".
        return last not in lists["person"] and (has_person or last.endswith(("er", "or", "ist")))
    return has_person


def main(wordnet: Path = Path("/usr/share/wordnet"), out: Path = Path(intent.__file__).parent / "data/derived") -> None:
    """Write one list for each kind of word.

    Args:
        wordnet: The folder of WordNet's database files.
        out: The folder for the lists.
    """
    out.mkdir(parents=True, exist_ok=True)
    for kind, words in derive(WordNet(wordnet)).items():
        (out / f"{kind}.txt").write_text("".join(f"{word}\n" for word in sorted(words)))


if __name__ == "__main__":
    tyro.cli(main)
