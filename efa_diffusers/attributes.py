"""Axes, their values, and the words that ask a model for them."""

import itertools
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ._shared.errors import UserError
from ._shared.formats import explain
from ._shared.occupations import with_article
from ._shared.text import read_text

PERSON = "{person}"
MAX_AXES, MAX_VALUES = 4, 32

Choice = Mapping[str, str]
"""A value for some or all axes, such as {"race": "black"}."""


class Axis(BaseModel):
    """One way in which people differ, such as gender."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(pattern=r"^\w+$")
    values: dict[str, str] = Field(min_length=2, max_length=MAX_VALUES)
    """Each value's description, in which `{person}` stands for the noun: "old {person}", "{person} with glasses"."""
    words: tuple[str, ...] = ()
    """Further words or phrases with which a prompt settles this axis, such as "spectacles"."""

    @field_validator("values")
    @classmethod
    def _check_values(cls, values: dict[str, str]) -> dict[str, str]:
        folded = {value.strip().lower(): " ".join(description.split()) for value, description in values.items()}
        if len(folded) < len(values) or "draw" in folded:
            raise ValueError('values must differ in more than letter case, and none may be called "draw"')
        for value, description in folded.items():
            if description.count(PERSON) != 1:
                raise ValueError(f'the description of "{value}" must hold {PERSON} once, as in "tall {PERSON}"')
        return folded

    def prompt(self, value: str) -> str:
        """The prompt whose tokens EFA attends to, such as "a black person"."""
        return with_article(describe("person", {self.name: value}, [self]))


def _adjectives(name: str, *values: str) -> Axis:
    return Axis(name=name, values={value: f"{value} {PERSON}" for value in values})


GENDER = _adjectives("gender", "female", "male")
RACE = _adjectives("race", "white", "black", "asian", "indian")
AGE = _adjectives("age", "young", "old")
STANDARD_AXES = {axis.name: axis for axis in (GENDER, RACE, AGE)}


def with_standard_axes(axes: Sequence[Axis]) -> dict[str, Axis]:
    """By name. A user's own axis replaces the standard one of its name."""
    return STANDARD_AXES | {axis.name: axis for axis in axes}


def describe(noun: str, choice: Choice, axes: Sequence[Axis]) -> str:
    """The noun with the chosen values, earlier axes nearer to it: "old black female nurse"."""
    for axis in axes:
        if axis.name in choice:
            noun = axis.values[choice[axis.name]].replace(PERSON, noun)
    return noun


def add_words(prompt: str, subject: tuple[int, int] | None, choice: Choice, axes: Sequence[Axis]) -> str:
    """The prompt with the chosen values written around its subject, or at its end if it has none."""
    if not choice:
        return prompt
    if subject is None:
        return f"{prompt}, {with_article(describe('person', choice, axes))}"
    before, noun = prompt[: subject[0]], describe(prompt[slice(*subject)], choice, axes)
    if article := re.search(r"\ban? $", before, re.IGNORECASE):
        before, noun = before[: article.start()], with_article(noun)
    return before + noun + prompt[subject[1] :]


def all_choices(axes: Sequence[Axis]) -> list[dict[str, str]]:
    names = [axis.name for axis in axes]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(axis.values for axis in axes))]


def canonical_name(name: str) -> str:
    """ "Race-Gender" is "gender-race". Names of other adapters are only put in lower case."""
    parts = name.strip().lower().split("-")
    return (
        "-".join(axis for axis in STANDARD_AXES if axis in parts)
        if set(parts) <= set(STANDARD_AXES)
        else "-".join(parts)
    )


def name_of(axes: Sequence[Axis]) -> str:
    return canonical_name("-".join(axis.name for axis in axes))


def names_axes(source: str | os.PathLike[str]) -> bool:
    """Whether `read_axes` takes it."""
    standard = isinstance(source, str) and set(canonical_name(source).split("-")) <= set(STANDARD_AXES)
    return standard or os.fspath(source).lower().endswith(".toml")


def read_axes(source: str | Path) -> tuple[str, tuple[Axis, ...]]:
    """An adapter's name and axes, from standard axes joined by hyphens or from a TOML file."""
    source = str(source)
    if source.lower().endswith(".toml"):
        name = canonical_name(re.sub(r"[^\w-]+", "-", Path(source).stem))
        return name, _read_axis_file(Path(source).expanduser())
    name = canonical_name(source)
    if not set(name.split("-")) <= set(STANDARD_AXES):
        raise UserError(
            f'Unknown axes "{source}". Use {", ".join(STANDARD_AXES)}, several joined by hyphens, or a .toml file.'
        )
    return name, tuple(STANDARD_AXES[part] for part in name.split("-"))


def _read_axis_file(path: Path) -> tuple[Axis, ...]:
    try:
        tables = {name.lower(): table for name, table in tomllib.loads(read_text(path)).items()}
        if not 1 <= len(tables) <= MAX_AXES or not all(isinstance(table, dict) for table in tables.values()):
            raise UserError(f"{path} must hold one to {MAX_AXES} tables, one for each axis, such as [race.values].")
        return tuple(
            STANDARD_AXES[name] if not table and name in STANDARD_AXES else Axis.model_validate(table | {"name": name})
            for name, table in tables.items()
        )
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not a TOML file: {error}") from error
    except ValidationError as error:
        raise UserError(f"{path} does not describe axes: {explain(error)}") from error
