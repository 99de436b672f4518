"""Who is there, in a prompt with several people."""

import re
from dataclasses import dataclass

from .counts import count_of
from .reading import Reading, Run

_BLURRED = r"(blurred|blurry|defocused|unfocused|out of focus)"
_BLURRED_BEFORE = re.compile(rf"\b{_BLURRED}( (?!(and|with|of|an?|background)\b)\w+)?$")
_LINK = r"((are|is|softly|slightly|\w+ing( by| past| around)?) )*"
_BLURRED_AFTER = re.compile(rf"(behind (him|her|them) )?{_LINK}{_BLURRED}( [,.]| in\b| behind\b|$)")
_FAR_AFTER = re.compile(rf"{_LINK}(in (the )?(far |{_BLURRED} )?|as (the |a )?)(background|distance)\b")
_FAR_BEFORE = re.compile(r"\b((in the (background|distance)( ,)?|(background|backdrop) of)( \w+)?|background|distant)$")
_NEAR = 8
_OWN_CHILD = re.compile(r"\b(his|her|their) (\w+ )?(baby|babies|newborn|toddlers?|child|children|kids?)\b")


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
    """In the prompt's order, without bystanders."""
    relatives: str | None = None
    """The word that makes them relatives, who share a race: "family", "daughter"."""
    partners: str | None = None
    """The word that makes them partners, whose genders must not be drawn: "couple"."""

    @property
    def count(self) -> int | None:
        """How many people there are, if the prompt says so of every member."""
        counts = [member.count or 0 for member in self.members]
        return sum(counts) if all(counts) and sum(counts) > 1 else None


def lone_subject(reading: Reading) -> Run | None:
    """The one person in front of bystanders, as in "a nurse, people blurred in the background"."""
    nouns = _foreground(reading)
    has_bystanders = len(nouns) < len(reading.runs["person"])
    nouns = _first_mentions(reading, nouns)
    return nouns[0] if has_bystanders and len(nouns) == 1 and count_of(reading, nouns[0]) == 1 else None


def find_group(prompt: str, reading: Reading) -> Group:
    nouns = _first_mentions(reading, _foreground(reading))
    bystanders = {position for noun in reading.runs["person"] if noun not in nouns for position in noun}

    def first_word(kind: str) -> str | None:
        for position, word in enumerate(reading.words):
            is_kind = kind in reading.kinds[position] or (kind == "relative" and _is_own_child(reading, position))
            if is_kind and position not in bystanders and _is_head(reading, position):
                return prompt[word.start : word.end]
        return None

    counts = [count_of(reading, noun) for noun in nouns]
    if counts == [1]:  # then the noun is a collective that no list has, such as "a wedding"
        counts = [None]
    members = tuple(Member(reading.span(noun), count) for noun, count in zip(nouns, counts, strict=True))
    return Group(members, first_word("relative"), first_word("partner"))


def _foreground(reading: Reading) -> list[Run]:
    """The nouns for people, less those for bystanders unless there are no others."""
    return [noun for noun in reading.runs["person"] if not _is_bystander(reading, noun)] or reading.runs["person"]


def _is_bystander(reading: Reading, noun: Run) -> bool:
    """Anybody who is blurred, and uncounted people in the background."""
    before = " ".join(reading.texts[max(0, noun.start - _NEAR) : noun.start])
    after = " ".join(reading.texts[noun.stop : noun.stop + _NEAR])
    if _BLURRED_BEFORE.search(before) or _BLURRED_AFTER.match(after):
        return True
    return bool(_FAR_BEFORE.search(before) or _FAR_AFTER.match(after)) and count_of(reading, noun) is None


def _first_mentions(reading: Reading, nouns: list[Run]) -> list[Run]:
    """Without the "engineers" of "Three engineers at a table. The engineers wear hard hats"."""
    seen: set[str] = set()
    first = []
    for noun in nouns:
        head = reading.texts[noun[-1]].removesuffix("s")
        if head not in seen or reading.texts[noun.start - 1] not in ("the", "these", "each", "both", "all"):
            first.append(noun)
        seen.add(head)
    return first


def _is_own_child(reading: Reading, position: int) -> bool:
    words = " ".join(reading.texts[max(0, position - 2) : position + 1])
    return reading.has("person", position) and bool(_OWN_CHILD.search(words))


def _is_head(reading: Reading, position: int) -> bool:
    """Not so in "a family doctor" or "a couple of sailors"."""
    if reading.texts[position : position + 2] == ["couple", "of"]:
        return False
    return not reading.has("person", position + 1) or "plural" in reading.kinds[position + 1]
