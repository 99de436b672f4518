"""Which columns hold the labels, the groups and the people, and what they hold."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NoReturn, Self

import numpy as np
import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import column_key

from ..tasks import MISSING, Task
from .examples import INTERSECTION, Examples, Grouping
from .splits import parse_splits
from .values import encode, encode_groups, positive_class, tag_columns, tag_lists, value_key

MAX_ROWS = 5_000_000
MAX_CLASSES = 25_000
MAX_GROUPS = 1_000
MAX_CELLS = 200_000
NO_PERSON = "none"
_PERSON = re.compile(r"(patient|person|subject|identity|participant)_?(id|no|num|number|name|code|key|uid|uuid)?")
_MAY_BE_A_CATEGORY = ("person", "subject", "identity")
_MAX_CATEGORIES = 5
_BANDED = re.compile(r"(.+):(-?\d+(?:\.\d+)?(?:, ?-?\d+(?:\.\d+)?)*)")


def check_count(count: int, limit: int, what: str) -> None:
    if not 0 < count <= limit:
        raise UserError(f"The data has {count:,} {what}. It must have from 1 to {limit:,}.")


def person_columns(names: Iterable[str]) -> list[str]:
    """The columns that are named for a person, numbers before names."""
    return sorted((name for name in names if _PERSON.fullmatch(column_key(name))), key=lambda name: "name" in name)


@dataclass(frozen=True)
class Columns:
    labels: list[str]
    groups: dict[str, list[float]]
    """Each with the edges of its bands, if they were given."""
    person: str | None
    """None looks for one by name."""

    @classmethod
    def parse(cls, label: str | Sequence[str], group: str | Sequence[str], person: str | None) -> Self:
        labels, specs = ([names] if isinstance(names, str) else list(names) for names in (label, group))
        groups = {}
        for spec in specs:
            match = _BANDED.fullmatch(spec)
            groups[column_key(match[1] if match else spec)] = list(map(float, match[2].split(","))) if match else []
        labels = list(map(column_key, labels))
        if not labels or len({*labels, *groups}) < len(labels) + len(specs):
            raise UserError("Name a label column, and no column twice.")
        return cls(labels, groups, person and column_key(person))

    @property
    def required(self) -> list[str]:
        named = [self.person] if self.person and self.person != NO_PERSON else []
        return list(dict.fromkeys([*self.labels, *self.groups, *named]))

    def person_in(self, table: pd.DataFrame) -> str | None:
        if self.person is not None:
            return None if self.person in ("", NO_PERSON) else self.person
        for name in person_columns(table.columns):
            is_category = name in _MAY_BE_A_CATEGORY and table[name].nunique() <= _MAX_CATEGORIES
            if name not in self.required and not is_category:
                return name
        return None


def _no_picture(_: int) -> NoReturn:
    raise UserError("These rows have no images.")


def labelled_rows(table: pd.DataFrame, columns: Columns, name: str) -> Examples:
    """All that the table alone says. A row that has no label is `MISSING` in `labels`."""
    check_count(len(table), MAX_ROWS, "rows")
    task, labels, tags = _labels(table, columns.labels)
    groupings = _groupings(table, columns.groups)
    check_count(len(task.classes) * (len(list(groupings.values())[-1].names) or 1), MAX_CELLS, "label × group cells")
    person, blank = columns.person_in(table), np.full(len(table), "", object)
    people = table[person].map({value: value_key(value) for value in table[person].unique()}) if person else blank
    return Examples(
        name=name,
        label=", ".join(columns.labels),
        task=task,
        labels=labels,
        tags=tags,
        groupings=groupings,
        splits=parse_splits(table["split"]) if "split" in table else None,
        files=table["file"].to_numpy(object),
        person=person,
        people=np.asarray(people, object),
        fingerprints=np.arange(len(table)).astype("U16"),
        sketches=np.zeros((len(table), 0), np.uint8),
        regions=np.zeros(len(table), "U1"),
        source_rows=np.arange(len(table)),
        picture=_no_picture,
    )


def _labels(table: pd.DataFrame, columns: list[str]) -> tuple[Task, np.ndarray, np.ndarray | None]:
    if len(columns) > 1:
        tags, classes = tag_columns(table[columns]), columns
    elif lists := tag_lists(table[columns[0]]):
        tags, classes = lists
    else:
        labels, classes = encode(table[columns[0]])
        check_count(len(classes), MAX_CLASSES, f"classes in {columns[0]}")
        return Task(classes, positive=0 if positive_class(classes) == 0 else 1), labels, None
    check_count(len(classes), MAX_CLASSES, "classes")
    rarest_first = np.argsort((tags == 1).sum(0), kind="stable")
    strata = np.where((tags == 1).any(1), rarest_first[(tags[:, rarest_first] == 1).argmax(1)] + 1, 0)
    return Task(classes, "multi-label"), np.where((tags == MISSING).all(1), MISSING, strata), tags


def _groupings(table: pd.DataFrame, columns: dict[str, list[float]]) -> dict[str, Grouping]:
    if not columns:
        return {"group": Grouping(np.full(len(table), MISSING), [])}
    groupings = {name: Grouping(*encode_groups(table[name], edges)) for name, edges in columns.items()}
    sizes = [len(grouping.names) for grouping in groupings.values()]
    check_count(int(np.prod(sizes, dtype=object)), MAX_GROUPS, f"groups in {INTERSECTION.join(columns)}")
    if len(columns) > 1:
        codes = np.stack([grouping.codes for grouping in groupings.values()])
        joint = np.where((codes == MISSING).any(0), MISSING, np.ravel_multi_index(tuple(codes.clip(0)), sizes))
        names = map(INTERSECTION.join, product(*(grouping.names for grouping in groupings.values())))
        groupings[INTERSECTION.join(columns)] = Grouping(joint, list(names))
    return groupings
