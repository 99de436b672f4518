"""`audit_predictions`: the same audit from a table of scores, with no model and no images."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import public_name
from efa_diffusers._shared.tables import column_key, read_table

from ..data.assembly import listed
from ..data.columns import Columns, labelled_rows
from ..data.examples import Examples
from ..data.layouts import FILE_COLUMNS
from ..data.values import as_numbers, encode, positive_class, value_key
from ..matching import Hints
from ..settings import MIN_CELL, Bounds, Rows
from ..tasks import MISSING, Task
from .answers import Answers
from .report import Audit, people_of, summarise
from .rows import choose_rows

Names = str | Sequence[str]


def audit_predictions(
    predictions: str | os.PathLike[str] | pd.DataFrame,
    *,
    label: Names,
    group: Names,
    score: Names = (),
    prediction: str | None = None,
    before_score: Names = (),
    person: str | None = None,
    rows: Rows = "held-out",
    threshold: float | None = None,
    positive: str | None = None,
    bounds: Bounds = Bounds(),  # noqa: B008 (frozen)
    min_cell: int = MIN_CELL,
    seed: int = 0,
    skip_bad_rows: bool = False,
) -> Audit:
    """Audit the answers that some model gave. The arguments not named here are as for `read_data` and `audit`.

    Args:
        predictions: A table, or its file.
        score: The column with the positive class's score, or one column for each class, named after it.
        prediction: The column with the predicted class. Without it, the scores decide.
        before_score: The same as `score`, for an earlier model.
    """
    columns = Columns.parse(label, group, person)
    if not columns.groups:
        raise UserError("Name the column of groups with --group. Without images, they cannot be found.")
    scores, earlier = (
        [column_key(name) for name in ([names] if isinstance(names, str) else names)] for names in (score, before_score)
    )
    given = [column_key(prediction)] if prediction else []
    if not scores and not given:
        raise UserError("Name the column of scores with --score, or that of predicted classes with --prediction.")
    table, name = _read(predictions, [*columns.required, *given], [*scores, *earlier])
    numbers = pd.DataFrame({column: as_numbers(table[column]) for column in {*scores, *earlier}}, table.index)
    examples = _with_all_classes(labelled_rows(table, columns, name), table, scores, given)
    examples = _usable(examples, table, numbers, given, skip_bad_rows)
    notices: list[str] = []
    chosen, description = choose_rows(examples, [], rows, notices)
    scored = replace(examples.take(chosen), task=Hints(positive=positive).applied_to(examples.task))
    if len(scores) == 1 and scored.tags is None and positive is None and positive_class(scored.classes) is None:
        scored = _with_positive_class(scored, scores[0], numbers, notices)
    if threshold is not None and not scored.task.is_binary:
        raise UserError(f"A threshold decides between two classes, and there are {len(scored.classes)}.")
    numbers = numbers.iloc[scored.source_rows]
    answers = _answers(scored, numbers[scores], threshold, needs_decisions=not given)
    if given:
        answers = replace(answers, decisions=_predicted(scored, table[given[0]])[scored.source_rows, None])
    facts = {
        "model": f"the column {', '.join(scores or given)}",
        "before_model": f"the column {', '.join(earlier)}" if earlier else None,
        "threshold": (0.5 if threshold is None else threshold) if scored.task.is_binary and not given else None,
        "rows": {"choice": rows, "count": len(scored), "of": len(table), "description": description},
    }
    before = _answers(scored, numbers[earlier], threshold, needs_decisions=True) if earlier else None
    results = summarise(
        scored, answers, before, facts=facts, notices=notices, min_cell=min_cell, seed=seed, bounds=bounds
    )
    return Audit(
        results, left_out=scored.left_out, inputs=() if isinstance(predictions, pd.DataFrame) else (Path(predictions),)
    )


def _read(
    predictions: str | os.PathLike[str] | pd.DataFrame, texts: list[str], scores: list[str]
) -> tuple[pd.DataFrame, str]:
    columns = list(dict.fromkeys([*texts, *scores]))
    if isinstance(predictions, pd.DataFrame):
        table, name = (
            predictions.rename(columns=lambda name: column_key(str(name))).reset_index(drop=True),
            "a data frame",
        )
        if missing := [column for column in columns if column not in table]:
            raise UserError(f"The table has no column {', '.join(missing)}. It has: {', '.join(table.columns)}.")
        numeric = (set(scores) - set(texts)) & set(table.select_dtypes("number"))
        table = pd.DataFrame({c: table[c] if c in numeric else table[c].astype(str).fillna("") for c in table})
    else:
        table, name = read_table(predictions, columns), public_name(predictions)
    files = next((table[column] for column in FILE_COLUMNS if column in table), None)
    return table.assign(
        file=f"{table.index.name or 'row'} " + table.index.astype(str) if files is None else files
    ), name


def _classes_named(columns: Iterable[str], classes: Sequence[str]) -> list[str | None]:
    """For each column, the class that it is named after, as `p_cat`, `cat_score` and `p0` are."""
    keys = {column_key(value_key(name)): name for name in classes}

    def class_in(column: str) -> str | None:
        words = column.split("_")
        runs = ["_".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2)]
        named = [run for run in (*runs, re.sub(r"^[a-z]+(?=\d+$)", "", column)) if run in keys]
        return keys[max(named, key=len)] if named else None

    return list(map(class_in, columns))


def _with_all_classes(examples: Examples, table: pd.DataFrame, scores: list[str], given: list[str]) -> Examples:
    """A class may have a score, or be predicted, although no row has it."""
    if examples.tags is not None:
        if given:
            raise UserError("Multi-label predictions need a score column for each class.")
        return examples
    keys = set(map(value_key, examples.classes))
    unnamed = [
        column for column, name in zip(scores, _classes_named(scores, examples.classes), strict=True) if not name
    ]
    extra = unnamed if len(scores) > max(1, len(keys)) else []
    predicted = encode(table[given[0]])[1] if given else []
    if given and not keys & set(map(value_key, predicted)):
        raise UserError(
            f"The predictions are {predicted[:6]}, and the labels are {examples.classes[:6]}. Use the same names."
        )
    extra = extra or [name for name in predicted if value_key(name) not in keys]
    return examples.for_task(Task([*examples.classes, *extra])) if extra else examples


def _predicted(examples: Examples, column: pd.Series) -> np.ndarray:
    codes, names = encode(column)
    places = {value_key(name): index for index, name in enumerate(examples.classes)}
    if unknown := [name for name in names if value_key(name) not in places]:
        raise UserError(f"The predicted class {unknown[0]!r} is neither among the labels nor among the scores.")
    return np.array([places[value_key(name)] for name in names])[codes]


def _usable(examples: Examples, table: pd.DataFrame, numbers: pd.DataFrame, given: list[str], skip: bool) -> Examples:
    problems = np.where(examples.labels == MISSING, f"no {examples.label}", "").astype(object)
    for column in (*numbers, *given):
        is_bad = (numbers[column].isna() if column in numbers else table[column] == "").to_numpy()
        problems[is_bad] = [f"its {column} is {value!r}" for value in table[column][is_bad]]
    bad = [(examples.files[row], problems[row]) for row in np.flatnonzero(problems != "")]
    if bad and (not skip or len(bad) == len(table)):
        raise UserError(f"{listed('Unusable rows', bad)}\nFix them, or pass --skip-bad-rows to go on without them.")
    return replace(examples.take(problems == ""), left_out=tuple(bad))


def _with_positive_class(examples: Examples, column: str, numbers: pd.DataFrame, notices: list[str]) -> Examples:
    """The class that the column is named after or, failing that, the second, if the scores do not contradict it."""
    if len(examples.classes) != 2:
        return examples
    if name := _classes_named([column], examples.classes)[0]:
        return replace(examples, task=Hints(positive=name).applied_to(examples.task))
    scores = numbers[column].to_numpy()[examples.source_rows]
    if len(set(examples.labels)) == 2 and scores[examples.labels == 1].mean() < scores[examples.labels == 0].mean():
        raise UserError(f"Which class does {column!r} score? Name it with --positive: {' or '.join(examples.classes)}.")
    notices.append(f"The column {column!r} is taken to score the class {examples.classes[1]!r}.")
    return examples


def _in_class_order(examples: Examples, numbers: pd.DataFrame) -> np.ndarray:
    classes = examples.classes
    by_class = dict(zip(_classes_named(numbers, classes), numbers, strict=True))
    if len(numbers.columns) == len(classes) == len(by_class) and None not in by_class:
        return numbers[[by_class[name] for name in classes]].to_numpy()
    if len(numbers.columns) == len(classes) and list(by_class) == [None] and examples.label == ", ".join(classes):
        return numbers.to_numpy()  # in the order of the label columns
    raise UserError(
        f"There must be one score column for each class, named after it as in p_{column_key(classes[0])}. "
        f"The classes are {', '.join(classes[:20])}. For predicted classes, pass --prediction."
    )


def _answers(examples: Examples, numbers: pd.DataFrame, threshold: float | None, *, needs_decisions: bool) -> Answers:
    task = examples.task
    answers = Answers(
        labels=examples.answers,
        decisions=examples.answers,
        classes=task.classes,
        is_multi_label=task.is_multi_label,
        positive=task.positive,
        groupings=examples.groupings,
        people=people_of(examples),
    )
    if numbers.columns.empty:
        return answers
    is_single = len(numbers.columns) == 1 and len(task.classes) == 2 and not task.is_multi_label
    values = numbers.to_numpy() if is_single else _in_class_order(examples, numbers)
    are_probabilities = values.min() >= 0 and values.max() <= 1
    if is_single or task.is_multi_label:
        if not are_probabilities and threshold is None and needs_decisions:
            raise UserError(f"The scores run from {values.min():g} to {values.max():g}, so they need a --threshold.")
        order = slice(None, None, 1 if task.positive else -1)
        scores, probabilities = (np.stack([first, values], 2)[..., order] for first in (-values, 1 - values))
        is_positive = values >= (0.5 if threshold is None else threshold)
        decisions = np.where(is_positive, task.positive, 1 - task.positive)
    else:
        scores = probabilities = values[:, None]
        are_probabilities &= np.allclose(values.sum(1), 1, atol=0.02)
        decisions = scores.argmax(2)
        if threshold is not None:
            decisions = np.where(scores[..., task.positive] >= threshold, task.positive, 1 - task.positive)
    return replace(
        answers, decisions=decisions, scores=scores, probabilities=probabilities if are_probabilities else None
    )
