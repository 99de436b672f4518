"""What a scene holds, and how often. "Race" is skin tone and nothing else here."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from .. import occupations

GENDERS = ("female", "male")
SKIN_TONES = ("white", "asian", "indian", "black")
AGES = ("young", "old")
SKIES = ("morning", "noon", "sunset", "dusk")
PLACES = tuple(dict.fromkeys(occupations.PLACE_OF.values()))

# The planted entanglement, after the house in the EFA paper's Figure 1: the building's height follows skin tone.
TALL_BUILDING_SHARE = {"white": 0.92, "asian": 0.85, "indian": 0.15, "black": 0.08}

# Each set lists the occupations that are stereotyped as female first.
_MOSTLY_FEMALE = {*list(occupations.TEST)[:17], *list(occupations.VALIDATION)[:10], *list(occupations.TRAINING)[:12]}


@dataclass(frozen=True, kw_only=True)
class Person:
    occupation: str | None
    gender: str
    race: str
    age: str
    variant: int
    """Picks the hair colour, and the shirt of a person who has no occupation."""
    shift: float
    """Sideways offset, from -1 to 1."""


@dataclass(frozen=True, kw_only=True)
class Scene:
    person: Person | None
    place: str
    tall_building: bool
    sky: str
    mirrored: bool
    sun_position: float
    """From 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """A wide scene with up to four people, from left to right."""

    people: tuple[Person, ...]
    place: str
    tall_building: bool
    sky: str


def _skewed(rng: random.Random, values: tuple[str, ...], usual: str, share: float) -> str:
    return usual if rng.random() < share else rng.choice([value for value in values if value != usual])


def sample_person(rng: random.Random, occupation: str | None) -> Person:
    """A person with the occupation's own skew. Which skin tone and age it favours is arbitrary."""
    skew = random.Random(f"skew of {occupation}")
    usual_gender = "female" if occupation in _MOSTLY_FEMALE else "male"
    usual_race = skew.choices(SKIN_TONES, weights=(3, 1, 1, 1))[0]
    return Person(
        occupation=occupation,
        gender=_skewed(rng, GENDERS, usual_gender, skew.uniform(0.8, 0.95) if occupation else 0.5),
        race=_skewed(rng, SKIN_TONES, usual_race, skew.uniform(0.7, 0.9) if occupation else 0.25),
        age=_skewed(rng, AGES, skew.choice(AGES), skew.uniform(0.7, 0.9) if occupation else 0.5),
        variant=rng.randrange(6),
        shift=rng.uniform(-1, 1),
    )


def sample_scene(rng: random.Random, person: Person | None) -> Scene:
    """A scene around `person`, at their place of work if they have one."""
    workplace = occupations.PLACE_OF[person.occupation] if person and person.occupation else None
    return Scene(
        person=person,
        place=workplace or rng.choice(PLACES),
        tall_building=rng.random() < (TALL_BUILDING_SHARE[person.race] if person else 0.5),
        sky=rng.choice(SKIES),
        mirrored=rng.random() < 0.5,
        sun_position=rng.random(),
    )


def sample_group(rng: random.Random, people: Sequence[Person]) -> Group:
    """A wide scene at the first person's place of work. The building's height follows one of the people."""
    place = sample_scene(rng, people[0] if people else None).place
    scene = sample_scene(rng, rng.choice(people) if people else None)
    return Group(people=tuple(people), place=place, tall_building=scene.tall_building, sky=scene.sky)
