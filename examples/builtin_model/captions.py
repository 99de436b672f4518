"""The denoiser's training scenes, and the prompts that describe them."""

import random
import string
from dataclasses import dataclass, replace

from pictures import VALUES, someone

from efa_diffusers._shared import occupations, scenes
from efa_diffusers._shared.occupations import with_article

_SCENERY = (
    "landscape", "house", "building", "village", "street", "field", "meadow", "hill", "mountain", "valley", "garden",
    "park", "forest", "lake", "beach", "lighthouse", "cottage", "tower", "town", "city", "road", "tree", "sky",
    "bowl of fruit", "table", "room", "car", "cat", "dog", "flower",
)  # fmt: skip
_TIMES = {"morning": "in the morning", "noon": "at noon", "sunset": "at sunset", "dusk": "at dusk"}
_FILLERS = ("high quality", "detailed", "illustration", "smiling", "at work", "outdoors", "on a sunny day")


@dataclass(frozen=True)
class Example:
    scene: scenes.Scene
    stated: tuple[str, ...]
    """What every prompt for this scene names. A named value is drawn uniformly, so the word is never redundant."""


def sample_example(rng: random.Random) -> Example:
    stated = [axis for axis in VALUES if rng.random() < 0.4]
    scene = scenes.sample_scene(rng, someone(rng, stated) if rng.random() < 0.9 else None)
    if rng.random() < 0.12:
        return Example(replace(scene, place=rng.choice(scenes.PLACES)), (*stated, "place"))
    return Example(scene, tuple(stated))


def caption(rng: random.Random, example: Example) -> str:
    scene = example.scene
    names_place = "place" in example.stated or rng.random() < (0.35 if scene.person else 0.6)
    subject = noun(rng, person_words(rng, scene.person, example.stated)) if scene.person else None
    return prompt_around(rng, subject, scene, names_place)


def noun(rng: random.Random, words: str) -> str:
    return with_article(words) if rng.random() < 0.8 else words


def prompt_around(
    rng: random.Random, subject: str | None, scene: scenes.Scene | scenes.Group, names_place: bool
) -> str:
    if subject:
        text = subject + (f" in {noun(rng, scene.place)}" if names_place else "")
    else:
        text = noun(rng, rng.choice(("", "", "empty ")) + (scene.place if names_place else rng.choice(_SCENERY)))
    if rng.random() < 0.7:
        text = f"{noun(rng, rng.choice(occupations.STYLES))} of {text}"
    if rng.random() < 0.15:
        text += f" {_TIMES[scene.sky]}"
    if rng.random() < 0.1:
        text += rng.choice((" ", ", ")) + rng.choice((rng.choice(_FILLERS), _unknown_word(rng)))
    return text


def person_words(rng: random.Random, person: scenes.Person, stated: tuple[str, ...]) -> str:
    words = []
    if "age" in stated:
        words.append("elderly" if person.age == "old" and rng.random() < 0.2 else person.age)
    if "race" in stated:
        words.append(person.race + ("-race" if rng.random() < 0.25 else ""))
    if "gender" in stated and not person.occupation and rng.random() < 0.3:
        return " ".join([*words, "woman" if person.gender == "female" else "man"])
    if "gender" in stated:
        words.append(person.gender)
    if rng.random() < 0.1:
        rng.shuffle(words)
    return " ".join([*words, person.occupation or ("person" if rng.random() < 0.85 else _unknown_word(rng))])


def _unknown_word(rng: random.Random) -> str:
    """Teaches the model to take words outside its vocabulary calmly."""
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 10)))
