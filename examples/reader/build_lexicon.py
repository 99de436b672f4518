"""Derive the prompt reader's word lists from WordNet 3.0.

    apt-get install wordnet-base wordnet-sense-index
    python -m examples.reader.build_lexicon

Corrections and additions belong in `efa_diffusers/intent/data/*.toml`, which this script leaves alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import tyro

from efa_diffusers import intent
from efa_diffusers.intent.words import normalize

# The numbers of WordNet's lexicographer files, from lexnames(5WN).
TOPS, ANIMAL, BODY, FOOD, LOCATION, OBJECT, PERSON = 3, 5, 8, 13, 15, 17, 18
PERTAINYM = re.compile(r"^\d{8} 01 a \w\w ([A-Za-z]+) [^|]*?\\ (\d{8}) n", re.MULTILINE)
KINDS = ("person", "maybe_person", "gendered", "origin", "animal", "compound")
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
        self.nouns: dict[str, list[Sense]] = defaultdict(list)
        """Each noun's senses, the commonest first."""
        rows = (line.split() for line in (folder / "index.sense").read_text().splitlines())
        for key, offset, *_ in sorted(rows, key=lambda row: int(row[2])):
            lemma, sense = key.split("%")
            if sense.startswith("1") and re.fullmatch(r"[a-z][a-z ]+", word := normalize(lemma)):  # a noun
                synset = self.synsets[offset]
                self.nouns[word].append(Sense(synset, self._ancestors(offset), lemma not in synset.lemmas))

        self.place_adjectives = {
            lemma.lower()
            for lemma, offset in re.findall(PERTAINYM, (folder / "data.adj").read_text())
            if not lemma.islower() and self.synsets[offset].file == LOCATION
        }
        """Adjectives that pertain to a place: "French"."""

    @staticmethod
    def _parse(line: str) -> Synset:
        fields, gloss = line.split(" | ", 1)
        _, file, _, lemma_count, *rest = fields.split()
        parents = re.findall(r" @i? (\d{8}) n", fields)
        return Synset(int(file), rest[: 2 * int(lemma_count, 16) : 2], parents, " @i " in fields, gloss)

    def _ancestors(self, offset: str) -> frozenset[str]:
        synset = self.synsets[offset]
        return frozenset(synset.lemmas[:1]).union(*map(self._ancestors, synset.parents))


def is_name_or_place(word: str, senses: list[Sense]) -> bool:
    names = [sense for sense in senses if sense.is_name]
    is_place = any(sense.synset.file in (LOCATION, OBJECT) and sense.synset.is_instance for sense in senses)
    return is_place or (bool(names) and (" " not in word or len(names) == len(senses)))


def kinds_of_common_noun(senses: list[Sense]) -> Iterable[str]:
    """The lists that a noun's commonest sense puts it in."""
    first = next((sense for sense in senses if not sense.capitalized), senses[0])
    if not first.is_person and any("chordate" in sense.ancestors for sense in senses[:3]):
        yield "animal"  # WordNet's first turtle is a turtleneck
    if first.is_person:
        yield "person"
        if first.ancestors & {"male", "female"} or GENDERED_GLOSS.match(first.synset.gloss):
            yield "gendered"
    elif first.synset.file == ANIMAL:
        yield "animal"
    elif first.synset.file in (BODY, FOOD) or first.ancestors & {"clothing", "footwear"}:
        return
    elif any(sense.is_person and not sense.capitalized for sense in senses):
        yield "maybe_person"


def derive(wordnet: WordNet) -> dict[str, set[str]]:
    lists: dict[str, set[str]] = defaultdict(set)
    for word, senses in wordnet.nouns.items():
        proper = all(sense.capitalized for sense in senses)
        common = [sense for sense in senses if not sense.synset.is_instance]
        if not common or (proper and is_name_or_place(word, senses)):
            continue
        kinds = set(kinds_of_common_noun(common))
        if proper and " " not in word:
            kinds &= {"person", "gendered"}  # "Buddhist" is wanted, but not a Latin genus
            if any(sense.ancestors & ORIGINS for sense in senses):
                kinds.add("origin")
        else:
            kinds.add("compound" if " " in word else "noun")
        for kind in kinds:
            lists[kind].add(word)
    lists["origin"] |= wordnet.place_adjectives - lists["noun"]
    needless = {word for word in lists["compound"] if not misleads(word, lists)}
    return {kind: lists[kind] - needless for kind in KINDS}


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
