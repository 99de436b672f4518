"""How many people a noun stands for."""

import re

from .reading import Reading, Run

_SMALL = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: count for count, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split(), 1)}
_NUMBERS |= {word: 10 * count for count, word in enumerate(_TENS.split(), 2)}
_NUMBERS |= {str(count): count for count in range(1, 101)} | {"both": 2, "twins": 2, "newlyweds": 2, "triplets": 3}
_UNITS = {"pair": 2, "couple": 2, "duo": 2, "trio": 3, "quartet": 4, "dozen": 12, "hundred": 100}
"""These can themselves be counted: "two couples"."""
_LONGEST_DESCRIPTION = 5
_BEFORE_DESCRIPTION = frozenset({",", ".", "a", "an", "the", "and", "with", "in", "on", "at", "to", "by", "for"})


def count_of(reading: Reading, noun: Run) -> int | None:
    """`None` where the prompt does not say."""
    texts, last = reading.texts, noun[-1]
    is_unlisted_plural = "person" not in reading.kinds[last] and re.search(r"([^s]s|people)$", texts[last]) is not None
    is_several = bool(reading.kinds[last] & {"plural", "group"}) or texts[last] in _UNITS or is_unlisted_plural
    if is_several and texts[last + 1 : last + 2] == ["of"] and (size := _size_after(reading, last + 2)):
        return size
    for position in reversed(range(max(0, noun.start - _LONGEST_DESCRIPTION), noun.start)):
        if texts[position] in _BEFORE_DESCRIPTION or reading.has("person", position):
            break
        if number := _number_ending_at(reading, position):
            if is_several and texts[last].endswith("s"):
                number *= _UNITS.get(texts[last][:-1], 1)
            return number if is_several or texts[position + 1] == "of" else 1
        is_several |= "group" in reading.kinds[position]  # "a team of firefighter"
    return (_UNITS | _NUMBERS).get(texts[last]) if is_several else 1


def _size_after(reading: Reading, start: int) -> int | None:
    """The number in "a family of four" or "a class of twenty five"."""
    end = start
    while end < len(reading.texts) and reading.texts[end] in _NUMBERS:
        end += 1
    return _number_ending_at(reading, end - 1) if end > start else None


def _number_ending_at(reading: Reading, position: int) -> int | None:
    *_, earlier, before, word = ["", "", *reading.texts[: position + 1]]
    after = "".join(reading.texts[position + 1 : position + 2])
    if after in ("d", "k") or (after.startswith("y") and reading.has("age", position)):  # "3d", "4k", "30 year old"
        return None
    if word in _NUMBERS:
        return _NUMBERS[word] + (_NUMBERS[before] if before in _TENS.split() and _NUMBERS[word] < 10 else 0)
    if word == "dozen" and "half" in (earlier, before):
        return 6
    if word in _UNITS:
        return None if before in ("few", "several", "couple") else _UNITS[word] * _NUMBERS.get(before, 1)
    if word.endswith("s") and word[:-1] in _UNITS and before in _NUMBERS:  # "two pairs of"
        return _UNITS[word[:-1]] * _NUMBERS[before]
    return None
