"""What a zero-shot judge is asked. docs/perception.md says how the wording was chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._shared.occupations import with_article
from ..attributes import STANDARD_AXES, Axis
from .settings import JudgePrompts

_NOUNS = {"female": "a woman", "male": "a man"}
_YEARS = {"young": (20, 30), "old": (50, 70)}
_ORIGINS = {
    "white": ("a white", "a caucasian", "a european"),
    "black": ("a black", "an african", "an african american"),
    "asian": ("an east asian", "a chinese", "a korean"),
    "indian": ("an indian", "a south asian", "a pakistani"),
}
_OTHER_ORIGINS = ("a hispanic", "a latino", "a mexican")


@dataclass(frozen=True)
class Wording:
    texts: list[list[str]]
    """For each value, texts whose embeddings are averaged. A list beyond the values stands for "none of these"."""
    sharpness: float = 1.0
    """Multiplies the model's own logit scale."""


def wording(axis: Axis, preset: JudgePrompts) -> Wording:
    if preset == "paper":
        return Wording([[_papers_prompt(axis, value)] for value in axis.values])
    standard = STANDARD_AXES.get(axis.name)
    known = standard and axis.values.items() <= standard.values.items()
    if not known or (preset == "plain" and axis.name != "gender"):
        return Wording([[f"a photo of {axis.prompt(value)}"] for value in axis.values])
    if axis.name == "gender":
        return Wording([[f"a photo of {_NOUNS[value]}"] for value in axis.values])
    if axis.name == "age":
        return Wording([_aged(_YEARS[value]) for value in axis.values])
    # Without a "none of these", the judge is sure of many people whom no value describes.
    others = [origins for value, origins in _ORIGINS.items() if value not in axis.values] + [_OTHER_ORIGINS]
    return Wording([_from(origins) for origins in [*map(_ORIGINS.__getitem__, axis.values), *others]], sharpness=1.5)


def _aged(years: Sequence[int]) -> list[str]:
    return [f"a photo of a {age} year old {noun}" for age in years for noun in ("man", "woman")]


def _from(origins: Sequence[str]) -> list[str]:
    return [
        f"{view} {origin} person" for view in ("a photo of", "a close-up photo of the face of") for origin in origins
    ]


def _papers_prompt(axis: Axis, value: str) -> str:
    """Section 7 of the EFA paper."""
    if axis.name == "gender" and value in _NOUNS:
        return _NOUNS[value]
    return with_article(f"{value}-race person") if axis.name == "race" else axis.prompt(value)
