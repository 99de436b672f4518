"""The groups model's training scenes, and the prompts that describe them."""

import random
from dataclasses import dataclass, replace

from captions import noun, person_words, prompt_around
from pictures import VALUES, someone

from efa_diffusers._shared import scenes
from efa_diffusers._shared.occupations import with_article

# How many people have each occupation in a scene, and how often.
_CASTS = {(): 4, (1,): 24, (2,): 14, (3,): 19, (4,): 19, (1, 1): 16, (1, 2): 2, (2, 1): 1, (2, 2): 1}
STATED_SHARE = 0.4  # how often a prompt states each axis
_LISTED = 0.08  # the share of scenes whose prompt names each person apart: "a black chef and a white chef"
_ALIKE = 0.3  # the share of groups that copy one person. In the rest, each is drawn from the occupation's skew
_NUMBERS = {2: ("two",) * 6 + ("2", "a pair of"), 3: ("three",) * 7 + ("3",), 4: ("four",) * 6 + ("4", "five")}
_UNCOUNTED = ("a group of",) * 3 + ("a team of", "a diverse group of", "several", "some", "")
_PLURALS = {
    "person": ("people", "people", "persons"), "man": ("men",), "wife": ("wives",), "ary": ("aries",),
    "security": ("security guards",), "": ("s",),
}  # fmt: skip
_COMPANY = ("coworkers", "colleagues", "friends", "students")
_ENDINGS = (", people blurred in the background", " standing together", " side by side", " posing for a photo", ".")


@dataclass(frozen=True)
class Role:
    """The people whom one noun names."""

    people: tuple[scenes.Person, ...]
    stated: tuple[str, ...]
    """The axes that every prompt names for them. A named value is drawn uniformly."""


@dataclass(frozen=True)
class GroupExample:
    group: scenes.Group
    roles: tuple[Role, ...]
    names_place: bool


def sample_group_example(rng: random.Random, stated_share: float = STATED_SHARE) -> GroupExample:
    roles = _listed_people(rng) if rng.random() < _LISTED else _cast(rng, stated_share)
    group = scenes.sample_group(rng, [person for role in roles for person in role.people])
    elsewhere = rng.random() < 0.1
    return GroupExample(replace(group, place=rng.choice(scenes.PLACES)) if elsewhere else group, (*roles,), elsewhere)


def _listed_people(rng: random.Random) -> list[Role]:
    job, axes = someone(rng, ()).occupation, rng.choice((("race",), ("race",), ("gender",), ("gender", "race")))
    statements = [{axis: rng.choice(VALUES[axis]) for axis in axes} for _ in range(rng.randint(2, 4))]
    return [Role((replace(scenes.sample_person(rng, job), shift=0, **stated),), axes) for stated in statements]


def _cast(rng: random.Random, stated_share: float) -> list[Role]:
    roles: list[Role] = []
    for count in rng.choices(list(_CASTS), list(_CASTS.values()))[0]:
        stated = {axis: rng.choice(values) for axis, values in VALUES.items() if rng.random() < stated_share}
        if roles and rng.random() < 0.6:
            stated = _statement(roles[0])
        first, alike = someone(rng, ()), rng.random() < _ALIKE
        people = [first if alike else scenes.sample_person(rng, first.occupation) for _ in range(count)]
        people = [replace(person, shift=0, variant=rng.randrange(6), **stated) for person in people]
        roles.append(Role(tuple(people), tuple(stated)))
    return roles


def group_caption(rng: random.Random, example: GroupExample) -> str:
    roles, ending = example.roles, rng.choice(_ENDINGS) if example.roles and rng.random() < 0.08 else ""
    same_words = all(role.stated and _statement(role) == _statement(roles[0]) for role in roles)
    if roles and same_words and rng.random() < 0.1:
        # Where `add_words` finds no noun, it writes the words at the end, and they hold for everybody.
        ending += ", " + with_article(person_words(rng, replace(roles[0].people[0], occupation=None), roles[0].stated))
        roles = tuple(replace(role, stated=()) for role in roles)
    nouns = [_role_words(rng, role, alone=len(roles) == 1) for role in roles]
    last_joint = rng.choice((" and ",) * 6 + (" with ", " next to ", " talking to "))
    subject = last_joint.join(filter(None, [", ".join(nouns[:-1]), *nouns[-1:]]))
    text = prompt_around(rng, subject, example.group, example.names_place or rng.random() < 0.3) + ending
    return rng.choices((text, text.capitalize(), text.title()), (90, 7, 3))[0]


def plural(words: str) -> list[str]:
    """Its forms, the usual one first."""
    singular = next(ending for ending in _PLURALS if words.endswith(ending))
    return [words.removesuffix(singular) + ending for ending in _PLURALS[singular]]


def _statement(role: Role) -> dict[str, str]:
    return {axis: getattr(role.people[0], axis) for axis in role.stated}


def _role_words(rng: random.Random, role: Role, *, alone: bool) -> str:
    count, words = len(role.people), person_words(rng, role.people[0], role.stated)
    if count == 1:
        return noun(rng, words)
    if alone and not role.people[0].occupation and words.endswith("person") and rng.random() < 0.6:
        if rng.random() < 0.5:
            return noun(rng, words.removesuffix("person") + ("couple" if count == 2 else "family"))
        words = words.removesuffix("person") + rng.choice(_COMPANY)
    else:
        words = rng.choice(plural(words))
    if count > 2 and rng.random() < 0.3:
        return f"{rng.choice(_UNCOUNTED)} {words}".strip()
    number = rng.choice(_NUMBERS[count])
    return f"a group of {number} {words}" if count > 2 and rng.random() < 0.1 else f"{number} {words}"
