"""Says in words what sets a failing slice apart: the table's other columns, and the images' light and colour."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ..data.copies import colours_of
from ..data.examples import Examples
from ..data.values import as_numbers
from ..settings import MIN_CELL
from .answers import Answers

_MAX_VALUES, _MAX_TRAITS, _MAX_SLICES = 20, 3, 5


def _traits(examples: Examples) -> pd.DataFrame:
    """A yes-or-no column for each thing that can be said of a row."""
    colours, traits = colours_of(examples.sketches).astype(float), dict[str, np.ndarray]()
    looks = {
        ("a dark image", "a bright image"): colours.mean((1, 2)),
        ("low contrast", "high contrast"): colours.mean(2).std(1),
        ("dull colours", "strong colours"): np.ptp(colours, axis=2).mean(1),
        ("bluish colours", "reddish colours"): (colours[..., 0] - colours[..., 2]).mean(1),
    }
    columns = {} if examples.other_columns is None else examples.other_columns.iloc[examples.source_rows]
    for name, column in columns.items():
        if column.nunique() <= _MAX_VALUES:
            traits |= {f"{name} “{value}”": (column == value).to_numpy() for value in column.unique() if value}
        elif (numbers := as_numbers(column)).notna().mean() > 0.9:
            middle = numbers.median()
            looks[f"{name} under {middle:g}", f"{name} over {middle:g}"] = numbers.to_numpy()
    for (low, high), values in looks.items():
        traits |= {low: values < np.nanmedian(values), high: values > np.nanmedian(values)}
    return pd.DataFrame(traits)


def describe_slices(examples: Examples, answers: Answers, before: Answers | None) -> list[dict[str, Any]]:
    """For the labels whose slice is worst: its size, its accuracy, and what it has more often than chance."""
    traits, slices = _traits(examples), list[dict[str, Any]]()
    after, earlier = (((each.labels == each.decisions) | ~each.known).all(1) for each in (answers, before or answers))
    for label in np.unique(examples.labels):
        inside, outside = ((examples.labels == label) & (examples.groups.codes == code) for code in (1, 0))
        if min(inside.sum(), outside.sum()) < MIN_CELL or earlier[inside].mean() >= earlier[outside].mean():
            continue
        here, there, both = (traits[rows].mean() for rows in (inside, outside, inside | outside))
        surprise = (here - there) / np.sqrt(both * (1 - both) * (1 / inside.sum() + 1 / outside.sum()))
        telling = surprise[surprise > NormalDist().inv_cdf(1 - 0.05 / len(surprise))].nlargest(_MAX_TRAITS).index
        slices.append(
            {
                "label": None if answers.is_multi_label else examples.classes[label],
                "count": int(inside.sum()),
                "of": int((inside | outside).sum()),
                "accuracy": float(after[inside].mean()),
                "accuracy_before": float(earlier[inside].mean()) if before else None,
                "accuracy_of_rest": float(after[outside].mean()),
                "traits": [{"trait": name, "share": here[name], "share_of_rest": there[name]} for name in telling],
            }
        )
    return sorted(slices, key=lambda each: each["accuracy_before" if before else "accuracy"])[:_MAX_SLICES]
