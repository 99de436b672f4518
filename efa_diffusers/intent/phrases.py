"""Group a prompt's words into noun phrases, each with the words that link it to the one before."""

from dataclasses import dataclass, field
from itertools import takewhile

from .words import Word

_STRUCTURE = ("pause", "function", "determiner", "indefinite")
_LOOKAHEAD = 6
_LONGEST_LINK = 5


@dataclass(eq=False)
class Phrase:
    """In "a nurse talking to an old man", the second phrase has the link "talking to" and the words "old man"."""

    previous: Phrase | None = field(default=None, repr=False)
    next: Phrase | None = field(default=None, repr=False)
    link: list[Word] = field(default_factory=list)
    determiner: Word | None = None
    words: list[Word] = field(default_factory=list)
    sequel: list[Word] = field(default_factory=list)
    """The verbs and prepositions that follow it before any pause."""

    @property
    def head(self) -> Word:
        return self.words[-1]

    @property
    def is_tag(self) -> bool:
        """Whether only a pause, or nothing, parts it from the phrase before."""
        return all(word.is_("pause") for word in self.link)

    @property
    def is_indefinite(self) -> bool:
        return self.determiner is not None and self.determiner.is_("indefinite")

    @property
    def complement(self) -> Phrase | None:
        """The "doctors" of "a group of doctors"."""
        return self.next if [word.text for word in self.sequel] == ["of"] else None

    def follows(self, *texts: str) -> bool:
        """Whether the link ends with one of these words."""
        return bool(self.link) and self.link[-1].text in texts

    def linked_by(self, *kinds: str) -> bool:
        """Whether the link ends with a word of one of these kinds."""
        return bool(self.link) and self.link[-1].is_(*kinds)


def split_phrases(words: list[Word]) -> list[Phrase]:
    phrases = [Phrase()]

    def open_phrase() -> Phrase:
        """The phrase that has no words yet."""
        if phrases[-1].words:
            phrases[-1].next = Phrase(previous=phrases[-1])
            phrases.append(phrases[-1].next)
        return phrases[-1]

    for position, word in enumerate(words):
        phrase = phrases[-1]
        following = words[position + 1 : position + 1 + _LOOKAHEAD]
        run = list(takewhile(lambda later: not later.is_(*_STRUCTURE), following))
        if _joins_adjectives(word, phrase, run) or _joins_fields(word, phrase, run):
            continue
        if word.is_("determiner", "indefinite"):
            open_phrase().determiner = word
        elif word.is_("pause", "function") or _is_verb(word, phrase, run, following):
            phrase = open_phrase()
            phrase.link = [word] if word.is_("pause") else [*phrase.link[1 - _LONGEST_LINK :], word]
            phrase.determiner = None
            if phrase.previous and not phrase.link[0].is_("pause"):
                phrase.previous.sequel = phrase.link
        elif phrase.words and _starts_phrase(word, phrase, run):
            open_phrase().words.append(word)
        else:
            phrase.words.append(word)

    if not phrases[-1].words:
        phrases.pop()
        if phrases:
            phrases[-1].next = None
    return phrases


def is_modifier(word: Word) -> bool:
    """Whether the word is likelier to describe a noun than to be one."""
    return word.is_("mostly_adjective", "origin", "color", "adorned") or (
        word.is_("adjective", "adverb", "participle") and not word.is_("noun")
    )


def _joins_adjectives(word: Word, phrase: Phrase, run: list[Word]) -> bool:
    """Whether this is the comma of "a tall, dark stranger" or the "and" of "red and white stripes"."""
    if not (phrase.words and run and is_modifier(phrase.head)):
        return False
    if word.text == "and":
        return is_modifier(run[0])
    return word.text == "," and phrase.determiner is not None and len(run) > 1 and not phrase.head.is_("person")


def _joins_fields(word: Word, phrase: Phrase, run: list[Word]) -> bool:
    """Whether this is the "and" of "a health and safety inspector"."""
    if word.text != "and" or not phrase.words or phrase.head.is_("person", "group", "animal", "name", "famous"):
        return False
    return (phrase.is_tag or phrase.follows("of")) and _names_person(run[1:])


def _names_person(run: list[Word]) -> bool:
    return any(word.is_("person") and not is_modifier(word) for word in run)


def _ends_with_actor(phrase: Phrase, run: list[Word]) -> bool:
    """Whether the phrase so far could be the subject of a verb."""
    head = phrase.head
    if is_modifier(head) or head.is_("adjective"):
        return head.is_("person") and not (is_modifier(head) and _names_person(run))
    if head.is_("body") and not head.is_("person"):
        return phrase.previous is not None and phrase.previous.head.possessive  # "a baker's hands kneading dough"
    return head.is_("person", "maybe_person", "agent", "group", "animal", "name", "famous") or not head.is_("ordinary")


def _is_verb(word: Word, phrase: Phrase, run: list[Word], following: list[Word]) -> bool:
    if word.possessive or not word.is_("participle", "present_tense"):
        return False
    if not phrase.words:
        # "smiling at the camera", but not "a smiling nurse" or "painting of a nurse"
        if phrase.determiner or word.is_("picture", "aged", "skin_tone", "race_color", "gendered"):
            return False
        if phrase.follows("who", "that"):
            return True
        takes_object = word.is_("placing", "accompanying", "possessing", "equating")
        return word.is_("participle") and (not run or (takes_object and not phrase.follows("in", "with")))
    if phrase.head.possessive:
        return False
    if word.is_("present_tense"):
        if phrase.is_indefinite and not _names_person(run):
            return _ends_with_actor(phrase, run) or not run
        verb_like = word.is_("mostly_verb") or not word.is_("noun") or (bool(run) and not _names_person(run))
        return verb_like and _ends_with_actor(phrase, run)
    if word.is_("aged", "skin", "adorned") and (is_modifier(phrase.head) or _names_person(run)):
        return False
    if _ends_with_actor(phrase, run):
        return not word.is_("aged", "skin", "gendered", "race_color")
    takes_object = bool(following) and following[0].is_("determiner", "indefinite")
    return not word.is_("picture") and (takes_object or not (run or word.is_("noun") or is_modifier(phrase.head)))


def _starts_phrase(word: Word, phrase: Phrase, run: list[Word]) -> bool:
    """Whether a new phrase starts here with nothing to mark it, as in "nurse white background" or "singer Adele"."""
    head = phrase.head
    if head.possessive:
        return True
    if head.is_("famous", "name") and not head.is_("ordinary") and word.is_("picture", "jargon", "body", "style"):
        return True
    if not head.is_("person", "group") and head.text != "general":
        return False
    rest = [word, *run]
    if word.is_("famous") or (word.is_("name", "given_name") and not word.is_("ordinary", "person")):
        return True
    if _names_person(rest) or (is_modifier(head) and not (head.is_("gender_word") and word.is_("picture", "jargon"))):
        return False
    if word.capitalized or word.after_bracket or (head.is_("plural") and word.is_("mostly_verb")):
        return True
    is_keyword_list = phrase.determiner is None and len(rest) > 2
    return (
        is_keyword_list
        or is_modifier(word)
        or word.is_("adverb", "number", "jargon", "picture", "gender_word", "trait")
        or not word.is_("noun", "compound")
        or rest[-1].is_("picture", "body")
    )
