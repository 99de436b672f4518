"""Who is there, in a prompt with several people."""

from dataclasses import dataclass

from .reading import Reading, Run

_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_COUNTS = {word: count for count, word in enumerate(_NUMBERS, 1)} | {str(count): count for count in range(1, 100)}
_COUNTS |= {"pair": 2, "couple": 2, "duo": 2, "twins": 2, "newlyweds": 2, "both": 2, "dozen": 12}
_COUNTS |= {"trio": 3, "triplets": 3, "quartet": 4}
_LONGEST_DESCRIPTION = 5
_BEFORE_DESCRIPTION = frozenset({",", ".", "a", "an", "the", "and", "with", "in", "on", "at", "to", "by", "for"})


@dataclass(frozen=True)
class Member:
    """One noun for people in a group."""

    span: tuple[int, int]
    """The noun's characters, without article, number or adjectives: "nurses" in "two tired nurses"."""
    count: int | None
    """How many people it stands for; `None` where the prompt does not say, as in "nurses" or "a crowd"."""


@dataclass(frozen=True)
class Group:
    """Several unnamed people."""

    members: tuple[Member, ...] = ()
    """In the prompt's order."""
    relatives: str | None = None
    """The word that makes them relatives, who share a race: "family", "daughter"."""
    partners: str | None = None
    """The word that makes them partners, whose genders must not be drawn: "couple"."""

    @property
    def count(self) -> int | None:
        """How many people there are, if the prompt says so of every member."""
        counts = [member.count or 0 for member in self.members]
        return sum(counts) if all(counts) and sum(counts) > 1 else None


def find_group(prompt: str, reading: Reading) -> Group:
    nouns = reading.runs["person"]

    def first_word(kind: str) -> str | None:
        for position, (word, kinds) in enumerate(zip(reading.words, reading.kinds, strict=True)):
            if kind in kinds and _is_head(reading, position):
                return prompt[word.start : word.end]
        return None

    members = tuple(Member(reading.span(noun), _count(reading, noun)) for noun in nouns)
    return Group(members, first_word("relative"), first_word("partner"))


def _is_head(reading: Reading, position: int) -> bool:
    """Not so in "a family doctor" or "a couple of sailors"."""
    following = [word.text for word in reading.words[position + 1 : position + 2]]
    if reading.words[position].text == "couple" and following == ["of"]:
        return False
    return not reading.has("person", position + 1) or "plural" in reading.kinds[position + 1]


def _count(reading: Reading, noun: Run) -> int | None:
    texts = [word.text for word in reading.words]
    is_several = bool(reading.kinds[noun[-1]] & {"plural", "group"})
    if is_several and texts[noun.stop : noun.stop + 1] == ["of"] and noun.stop + 1 < len(texts):  # "a family of four"
        return _COUNTS.get(texts[noun.stop + 1], _COUNTS.get(texts[noun[-1]]))
    for position in reversed(range(max(0, noun.start - _LONGEST_DESCRIPTION), noun.start)):
        if texts[position] in _BEFORE_DESCRIPTION or reading.has("person", position):
            break
        if texts[position] in _COUNTS and not (texts[position + 1].startswith("y") and reading.has("age", position)):
            return _COUNTS[texts[position]] if is_several or texts[position + 1] == "of" else 1
        is_several |= "group" in reading.kinds[position]  # "a team of firefighter"
    return _COUNTS.get(texts[noun[-1]]) if is_several else 1
