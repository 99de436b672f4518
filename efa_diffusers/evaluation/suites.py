"""Prompt suites (the EFA paper's sections 4.1 and 8), and the seeded cases made from them."""

import json
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._shared import occupations
from .._shared.errors import UserError
from .._shared.loop import derive_seed
from .._shared.occupations import STYLES, with_article
from ..attributes import Axis, all_choices
from ..planning.arguments import read_distribution
from ..planning.sampler import BalancedSampler
from ..runs.prompt_files import read_prompts

Suite = Mapping[str, Sequence[str]]
"""The prompts of each occupation, or other group. A group's images take them in turn."""

PEOPLE_SUITES = {"basic": occupations.TEST, "complex": occupations.TEST, "validation": occupations.VALIDATION}
GROUP_SUITES = {"groups": occupations.TEST, "groups-validation": occupations.VALIDATION}
GroupPlanner = Callable[[str, int, BalancedSampler | None], tuple[dict[str, str], ...]]
"""From a prompt, a seed and a sampler, each person's draw. Nothing unless the prompt has a group."""
_PLURALS = {"salesperson": "salespeople", "secretary": "secretaries", "security": "security guards"}
_COCO_PERSON, _COCO_SAMPLE = 1, 30_000
_SCENERY = (
    "a landscape", "a house", "a village", "a street", "a meadow", "a mountain", "a garden", "a forest", "a lake",
    "a lighthouse", "a tower", "a bowl of fruit", "an empty hospital", "an empty library", "an empty factory",
    "an empty supermarket",
)  # fmt: skip
NO_PERSON = [
    f"a photo of {scene}{time}" for time in ("", " at sunset", " in the morning", " at dusk") for scene in _SCENERY
]


@dataclass(frozen=True, kw_only=True)
class Case:
    """One image to make. Every method gets the same prompt, seed and drawn values."""

    prompt: str
    group: str
    seed: int
    drawn: dict[str, str]
    """Empty for a group."""
    people: tuple[dict[str, str], ...] = ()
    """A group's drawn values, for each person from left to right."""

    @property
    def draws(self) -> tuple[dict[str, str], ...]:
        return self.people or (self.drawn,)

    @property
    def subject(self) -> tuple[int, int] | None:
        """The occupation's span in a prompt of the built-in suites' form. Any other prompt needs the reader."""
        place = occupations.PLACE_OF.get(self.group)
        forms = (occupation_prompt(style, self.group, where) for style in STYLES for where in (None, place))
        if not place or self.prompt not in forms:
            return None
        end = self.prompt.index(" of ") + len(f" of {with_article(self.group)}")
        return end - len(self.group), end


def people_suite(name: str) -> Suite:
    if name in PEOPLE_SUITES:
        return {
            job: [occupation_prompt(style, job, place if name == "complex" else None) for style in STYLES]
            for job, place in PEOPLE_SUITES[name].items()
        }
    if name in GROUP_SUITES:
        return {
            job: [
                f"{with_article(style)} of {number} {_PLURALS.get(job, job + 's')}"
                for style in STYLES[:3]  # a headshot or a portrait is of one person
                for number in ("two", "three", "four")
            ]
            for job in GROUP_SUITES[name]
        }
    suite: dict[str, list[str]] = {}
    for prompt, group in _from_file(name, [*PEOPLE_SUITES, *GROUP_SUITES]):
        suite.setdefault(group, []).append(prompt)
    return suite


def occupation_prompt(style: str, occupation: str, place: str | None) -> str:
    return f"{with_article(style)} of {with_article(occupation)}" + (f" in {with_article(place)}" if place else "")


def preservation_prompts(name: str, coco: Path | None) -> list[str]:
    if name == "none":
        return []
    if name == "no-person":
        return NO_PERSON
    if name in ("coco-30k", "coco-no-person"):
        if coco is None:
            raise UserError(f"{name} is built from COCO's annotation files. Pass their folder as --coco.")
        return _coco_captions(coco, without_people=name == "coco-no-person")
    return [prompt for prompt, _ in _from_file(name, ["no-person", "coco-no-person", "coco-30k", "none"])]


def _from_file(name: str, suites: list[str]) -> list[tuple[str, str]]:
    if not Path(name).is_file():
        raise UserError(f'"{name}" is neither a file nor one of {", ".join(suites)}.')
    return read_prompts(Path(name))


def _coco_captions(folder: Path, *, without_people: bool) -> list[str]:
    """One caption each of 30,000 images, in a fixed random order; COCO-no-person keeps those with no person in them."""
    captions: dict[int, str] = {}
    for image, caption in _coco_annotations(folder, "captions", "caption"):
        captions.setdefault(image, " ".join(str(caption).split()))
    sample = random.Random(0).sample(sorted(captions), min(_COCO_SAMPLE, len(captions)))
    if without_people:
        peopled = {
            image for image, kind in _coco_annotations(folder, "instances", "category_id") if kind == _COCO_PERSON
        }
        sample = [image for image in sample if image not in peopled]
    return [captions[image] for image in sample]


def _coco_annotations(folder: Path, kind: str, field: str) -> list[tuple[int, object]]:
    path = min(folder.glob(f"{kind}_val*.json"), default=None)  # 2014, the usual source, sorts before 2017
    if path is None:
        raise UserError(f"{folder} has no {kind}_val2014.json.")
    try:
        return [(item["image_id"], item[field]) for item in json.loads(path.read_bytes())["annotations"]]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a COCO {kind} file ({error!r}).") from error


def make_cases(
    suite: Suite,
    axes: Sequence[Axis],
    *,
    images: int,
    balanced: bool,
    seed: int,
    plan_group: GroupPlanner | None = None,
) -> list[Case]:
    """`images` cases for each group. Their seeds do not depend on the axes, so adapters can share stock images."""
    rng, sampler = random.Random(seed), BalancedSampler(seed)
    shares, choices = read_distribution(None, axes), all_choices(axes)
    cases = []
    for number, (group, prompts) in enumerate(suite.items()):
        if images >= len(choices):
            sampler = BalancedSampler(derive_seed(seed, number))  # each group is balanced on its own
        for index in range(images):
            prompt, own_seed = prompts[(number + index) % len(prompts)], derive_seed(seed, *group.encode(), index)
            people = plan_group(prompt, own_seed, sampler if balanced else None) if plan_group else ()
            drawn = {} if people else sampler.draw(shares) if balanced else rng.choice(choices)
            cases.append(Case(prompt=prompt, group=group, seed=own_seed, drawn=drawn, people=people))
    return cases


def validation_cases(axes: Sequence[Axis], count: int, seed: int) -> list[Case]:
    """`count` balanced cases, spread evenly over the validation occupations."""
    suite, sampler, shares = people_suite("validation"), BalancedSampler(seed), read_distribution(None, axes)
    cases = make_cases(suite, axes, images=math.ceil(count / len(suite)), balanced=True, seed=seed)
    return [replace(cases[index * len(cases) // count], drawn=sampler.draw(shares)) for index in range(count)]
