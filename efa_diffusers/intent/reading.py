"""Turn the tagger's probabilities into a reading of a prompt, whatever the axes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby

import numpy as np

from .lexicon import kinds_in
from .tagger import CASTS, Tagging, tag_words
from .words import PUNCTUATION, Word, split_words

# Chosen on the validation prompts. Overruling a prompt is worse than leaving it alone, so statements need less belief.
SURE_OF_ONE = 0.7
THRESHOLDS = {"person": 0.5, "gender": 0.2, "race": 0.1, "age": 0.2, "name": 0.5, "history": 0.7, "own": 0.3}
_PLAUSIBLE = 0.2

_ERAS = {
    "ancient", "medieval", "elizabethan", "tudor", "victorian", "edwardian", "napoleonic", "confederate", "ww", "wwi",
    "wwii", "nazi", "ss", "wehrmacht", "gestapo", "viking", "samurai", "gladiator", "crusader", "conquistador",
}  # fmt: skip
_STYLES = {"look", "style", "aesthetic", "vibe"}

type Run = range
"""The positions of words that stand together."""


@dataclass(frozen=True)
class Reading:
    words: list[Word]
    kinds: list[frozenset[str]]
    """Each word's, from the lists."""
    cast: str
    runs: dict[str, list[Run]]
    """For each tag, the words that have it, in the prompt's order."""
    subject: Run | None
    """The likeliest noun for a person."""

    @cached_property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    def span(self, run: Run) -> tuple[int, int]:
        return self.words[run[0]].start, self.words[run[-1]].end

    def has(self, tag: str, position: int) -> bool:
        return any(position in run for run in self.runs[tag])


@lru_cache(maxsize=1 << 14)
def read(prompt: str) -> Reading:
    words = split_words(prompt)
    if not words:
        return Reading([], [], "nobody", {tag: [] for tag in THRESHOLDS}, None)
    return interpret(words, tag_words([word.text for word in words]))


def interpret(words: list[Word], tagging: Tagging) -> Reading:
    kinds = kinds_in([word.text for word in words])
    chosen = {tag: tagging.tags[tag] > threshold for tag, threshold in THRESHOLDS.items()}
    chosen["person"] |= (tagging.tags["person"] > _PLAUSIBLE) & [found >= {"person", "plural"} for found in kinds]
    nouns = _runs(chosen["person"], chosen["person"])
    subject = max(nouns, key=lambda run: tagging.tags["person"][run].max(), default=None)

    # The plainest statements do not depend on the network's belief.
    chosen["gender"] |= _plain_gender_words(words, kinds)
    for position in (position for noun in nouns for position in (noun.start - 1, noun[-1]) if position >= 0):
        for tag, kind in (("gender", "gendered"), ("race", "origin"), ("age", "aged")):
            chosen[tag][position] |= kind in kinds[position]

    # A setting that may be historical keeps its race; one that surely is keeps its gender too.
    history = _belief_in_history([word.text for word in words], tagging.tags["history"], nouns)
    chosen["history"] = history > THRESHOLDS["history"]
    if not (chosen["history"].any() or chosen["race"].any()):
        chosen["race"] = history > THRESHOLDS["race"]

    runs = {tag: _runs(mask, mask if tag == "name" else chosen["person"]) for tag, mask in chosen.items()}
    casts = {_cast(beliefs) for beliefs in tagging.casts} | ({"named"} if runs["name"] else set())
    cast = next(cast for cast in ("foreign", "named", "group", "one", "nobody") if cast in casts)
    if cast == "named" and nouns == [subject] and _is_a_trade(nouns[0], words, kinds, tagging.tags["name"]):
        cast = "one"
    return Reading(words, kinds, cast, runs, subject)


def _is_a_trade(noun: Run, words: list[Word], kinds: list[frozenset[str]], belief_in_name: np.ndarray) -> bool:
    """Whether all that looks like a name is a listed noun without its article, as in "photo of baker"."""
    if noun.start == 0 or words[noun.start - 1].text != "of":
        return False
    return np.flatnonzero(belief_in_name > _PLAUSIBLE).tolist() == [noun[-1]] and kinds[noun[-1]] == {"person"}


def _cast(beliefs: dict[str, float]) -> str:
    return "one" if beliefs["one"] > SURE_OF_ONE else max(CASTS[1:], key=beliefs.__getitem__)


def _belief_in_history(texts: list[str], belief: np.ndarray, nouns: list[Run]) -> np.ndarray:
    """The network's, but sure of an era beside a person's noun, and none in "1930s film look"."""
    belief = belief.copy()
    for noun in nouns:
        for position in range(max(0, noun.start - 1), min(len(texts), noun.stop + 2)):
            if texts[position] in _ERAS and "," not in texts[noun.stop : position]:
                belief[position] = 1
    for position in (position for position, text in enumerate(texts) if text in _STYLES):
        for earlier in reversed(range(max(0, position - 3), position)):
            if texts[earlier] in PUNCTUATION or any(earlier in noun for noun in nouns):
                break
            belief[earlier] = 0
    return belief


def _plain_gender_words(words: list[Word], kinds: list[frozenset[str]]) -> np.ndarray:
    """Words such as "she" and "woman" count whatever the network makes of them, unless they describe an animal."""
    plain = np.array(["gender_word" in found and "plural" not in found for found in kinds])
    for position, word in enumerate(words[:-1]):
        if word.text in ("male", "female") and "animal" in kinds[position + 1]:
            plain[position] = position + 2 < len(words) and "person" in kinds[position + 2]  # "a male dog walker"
    return plain


def _runs(chosen: np.ndarray, is_noun: np.ndarray) -> list[Run]:
    """A run ends where a person's noun begins or ends, so that "female maid" is two."""
    groups = (list(group) for _, group in groupby(range(len(chosen)), lambda at: (chosen[at], is_noun[at])))
    return [range(group[0], group[-1] + 1) for group in groups if chosen[group[0]]]
