"""Work out who is in the picture."""

from dataclasses import dataclass, field
from itertools import takewhile

from .names import find_name, is_credit
from .phrases import Phrase, is_modifier
from .words import Word


@dataclass
class Cast:
    """The people in a prompt. The search ends at a name or a second person."""

    mentions: list[Phrase] = field(default_factory=list)
    """The phrases for the first person: "a woman" and "a pilot" in "a woman working as a pilot"."""
    others: list[Word] = field(default_factory=list)
    """The words that bring in more people."""
    name: list[Word] = field(default_factory=list)
    implied: Phrase | None = None
    """The phrase that asks for a person without a noun for one: "a corporate headshot"."""

    def noun(self) -> list[Word]:
        """The person's most telling noun, with the words that make a compound of it."""
        phrases = [phrase for phrase in self.mentions if not phrase.head.is_("pronoun")]
        if not phrases:
            return []
        *modifiers, head = min(phrases, key=lambda phrase: phrase.head.is_("generic") or is_modifier(phrase.head)).words
        return [head, *takewhile(_compounds, reversed(modifiers))][::-1]


def find_cast(phrases: list[Phrase]) -> Cast:
    cast = Cast()
    lead: Phrase | None = None
    for phrase in phrases:
        if lead is None and not _is_about_picture(phrase):
            lead = phrase
        if is_credit(phrase) or _is_absent_owner(phrase):
            continue
        if name := find_name(phrase, leads=phrase is lead):
            return Cast(name=name)
        if _is_absent(phrase, lead):
            continue
        is_person = _is_person(phrase, leads=phrase is lead) and not (cast.mentions and _is_setting(phrase))
        if _is_group(phrase) or (is_person and (phrase.head.is_("plural") or _is_another(phrase, cast.mentions))):
            return Cast(others=phrase.words)
        if is_person:
            cast.mentions.append(phrase)
    if not cast.mentions:
        cast.implied = _implied_person(phrases, lead)
    return cast


def _compounds(word: Word) -> bool:
    if word.is_("role"):
        return True
    if word.is_("origin", "color", "aged", "gender_word", "picture", "style", "jargon", "number", "adorned"):
        return False
    if word.is_("person") and word.is_("adjective"):
        return False  # "a Buddhist monk"
    return word.is_("relational") or (word.is_("noun", "compound") and not is_modifier(word))


def _is_about_picture(phrase: Phrase) -> bool:
    head = phrase.head
    if head.is_("person", "famous"):
        return False
    return head.is_("picture", "jargon", "style", "number") or (is_modifier(head) and not phrase.determiner)


def _is_absent_owner(phrase: Phrase) -> bool:
    """The doctor of "a doctor's office" is not in the picture, but that of "a doctor's hands" is."""
    return phrase.head.possessive and phrase.next is not None and not _shows_owner(phrase)


def _shows_owner(phrase: Phrase) -> bool:
    return phrase.head.is_("pronoun") or (phrase.next is not None and phrase.next.head.is_("body", "portrait"))


def _is_absent(phrase: Phrase, lead: Phrase | None) -> bool:
    """Whether the prompt mentions the phrase without putting it in the picture."""
    if phrase.determiner and phrase.determiner.text == "no":
        return True
    if phrase.linked_by("excluding"):
        return phrase is not lead
    if phrase.follows("of") and phrase.previous and phrase.previous.head.is_("person"):
        return len(phrase.link) == 1  # "the coach of a team"
    if phrase.linked_by("equating") and lead is not None and lead.head.is_("animal", "creature"):
        return True
    wearers = ("creature", "animal") if phrase.head.is_("costume") else ("creature",)
    return any(word.is_(*wearers) and not word.is_("person", "food") for word in phrase.words)


def _is_setting(phrase: Phrase) -> bool:
    """Whether a second noun for a person means a thing or a place: "a sailor with an anchor", "at Burger King"."""
    if phrase.head.is_("also_thing"):
        return not (phrase.is_tag or phrase.follows("and", "to") or phrase.linked_by("equating"))
    return len(phrase.link) == 1 and phrase.follows("in", "inside", "at") and not phrase.head.is_("plural")


def _is_group(phrase: Phrase) -> bool:
    # "A team of horses" and "a group of doctors" are settled by what follows.
    members = phrase.complement
    return phrase.head.is_("group") and (members is None or members.head.is_("number"))


def _is_person(phrase: Phrase, *, leads: bool) -> bool:
    head = phrase.head
    if head.text == "model" and phrase.complement:
        return False
    if head.is_("person"):
        if is_modifier(head) or head.is_("place", "jargon") or head.text == "security":
            # Alone, "professional" and "Chinese" describe something.
            return phrase.is_indefinite or (leads and (phrase.determiner is not None or not head.is_("origin")))
        return True
    if head.is_("agent"):
        return leads or (phrase.is_indefinite and not head.text.endswith("er"))  # "a nurse holding an oximeter"
    if leads and (head.is_("maybe_person") or not head.kinds):
        has_human_modifier = any(word.is_("gender_word") or word.text in ("young", "elderly") for word in phrase.words)
        return has_human_modifier or any(word.is_("human_act") for word in phrase.sequel)
    return False


def _is_another(phrase: Phrase, mentions: list[Phrase]) -> bool:
    """Whether the phrase is a second person, not a further description of the first."""
    if not mentions:
        return False
    first = mentions[0].head
    if phrase.determiner and phrase.determiner.text == "another":
        return True
    if phrase.head.is_("pronoun") or any(word.is_("equating") for word in phrase.link):
        return False
    if phrase.is_tag:
        # Tags pile up on one person, unless each brings its own article: "a doctor, a nurse"; "1girl, 1boy".
        is_parallel = phrase.is_indefinite and mentions[0].is_indefinite and bool(phrase.link)
        is_owned = phrase.previous is not None and phrase.previous.head.possessive
        return is_owned or (
            is_parallel and phrase.head.text != first.text and phrase.head.is_("generic") == first.is_("generic")
        )
    if phrase.follows("of") and phrase.previous and phrase.previous.is_tag and _is_about_picture(phrase.previous):
        return False  # "1girl, portrait of a nurse"
    return phrase.is_indefinite or phrase.head.text != first.text


def _implied_person(phrases: list[Phrase], lead: Phrase | None) -> Phrase | None:
    for phrase in phrases:
        is_a_things = len(phrase.words) > 1 and not _describes_portrait(phrase.words[-2])
        if phrase.head.is_("portrait") and not (phrase.complement or is_a_things):
            return phrase
        if phrase is lead:
            break
    return None


def _describes_portrait(word: Word) -> bool:
    return is_modifier(word) or word.is_("picture", "jargon", "participle", "person") or word.text == "studio"
