"""Axes, their values, and the words that ask a model for them."""

from pydantic import BaseModel, ConfigDict, Field

PERSON = "{person}"


class Axis(BaseModel):
    """One way in which people differ, such as gender."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    values: dict[str, str] = Field(min_length=2)
    """Each value's description, in which `{person}` stands for the noun: "old {person}", "{person} with glasses"."""
    words: tuple[str, ...] = ()
    """Further words or phrases with which a prompt settles this axis, such as "spectacles"."""


def _adjectives(name: str, *values: str) -> Axis:
    return Axis(name=name, values={value: f"{value} {PERSON}" for value in values})


GENDER = _adjectives("gender", "female", "male")
RACE = _adjectives("race", "white", "black", "asian", "indian")
AGE = _adjectives("age", "young", "old")
