"""Checks every row of a table and its images, and assembles the usable ones into `Examples`."""

import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from efa_diffusers._shared.errors import UserError

from .examples import INTERSECTION, Examples, Grouping, Picture
from .images import UNREADABLE, fingerprint
from .splits import parse_splits
from .values import MISSING, encode

MAX_ROWS = 5_000_000
MAX_CLASSES = 25_000
MAX_GROUPS = 1_000
MAX_CELLS = 200_000
_LISTED_ROWS = 50
_CHUNK = 256
log = logging.getLogger(__name__)
RowMap = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]


def listed(heading: str, entries: Sequence[str]) -> str:
    more = [f"and {len(entries) - _LISTED_ROWS} more"] if len(entries) > _LISTED_ROWS else []
    return "\n  ".join([f"{heading} ({len(entries)}):", *entries[:_LISTED_ROWS], *more])


def check_count(count: int, limit: int, what: str) -> None:
    if not 0 < count <= limit:
        raise UserError(f"The data has {count:,} {what}. It must have from 1 to {limit:,}.")


def _groupings(table: pd.DataFrame, columns: Sequence[str]) -> dict[str, Grouping]:
    groupings = {name: Grouping(*encode(table[name])) for name in columns}
    sizes = [len(grouping.names) for grouping in groupings.values()]
    check_count(int(np.prod(sizes, dtype=object)), MAX_GROUPS, f"groups in {INTERSECTION.join(columns)}")
    if len(columns) > 1:
        codes = np.stack([grouping.codes for grouping in groupings.values()])
        joint = np.where((codes == MISSING).any(0), MISSING, np.ravel_multi_index(tuple(codes.clip(0)), sizes))
        names = map(INTERSECTION.join, product(*(grouping.names for grouping in groupings.values())))
        groupings[INTERSECTION.join(columns)] = Grouping(joint, list(names))
    return groupings


def assemble(
    table: pd.DataFrame, columns: list[str], picture: Callable[[int], Picture], each: RowMap, skip_bad_rows: bool
) -> Examples:
    check_count(len(table), MAX_ROWS, "rows")
    labels, classes = encode(table[columns[0]])
    check_count(len(classes), MAX_CLASSES, f"classes in {columns[0]}")
    groupings = _groupings(table, columns[1:])
    check_count(len(classes) * len(list(groupings.values())[-1].names), MAX_CELLS, "label × group cells")
    splits = parse_splits(table["split"]) if "split" in table else None

    def check(row: int) -> tuple[str, bool, str]:
        try:
            image, region = picture(row)
        except UNREADABLE as error:
            return "", False, str(error)
        return fingerprint(image), region is not None, "" if labels[row] != MISSING else f"no {columns[0]}"

    fingerprints, has_region, problems = np.empty(len(table), "U16"), np.zeros(len(table), bool), {}
    with tqdm(desc="checking images", total=len(table), leave=False, disable=None) as bar:
        for start in range(0, len(table), _CHUNK):
            rows = range(start, min(start + _CHUNK, len(table)))
            for row, (fingerprints[row], has_region[row], problem) in zip(rows, each(check, rows), strict=True):
                if problem:
                    problems[row] = problem
            bar.update(len(rows))
    examples = Examples(
        label=columns[0],
        classes=classes,
        labels=labels,
        groupings=groupings,
        splits=splits,
        files=table["file"].to_numpy(object),
        fingerprints=fingerprints,
        has_region=has_region,
        source_rows=np.arange(len(table)),
        read_source=lambda rows: list(each(picture, rows)),
    )
    return _usable(examples, problems, skip_bad_rows)


def _usable(examples: Examples, problems: dict[int, str], skip_bad_rows: bool) -> Examples:
    """Without the bad rows, and with a file that is listed twice counted once."""
    splits = "" if examples.splits is None else examples.splits
    rows = pd.DataFrame({"file": examples.files, "cell": examples.cells, "split": splits})
    repeated = rows.duplicated()
    conflicts = rows[~repeated].duplicated("file", keep=False)
    problems = dict.fromkeys(conflicts.index[conflicts], "listed again with another label, group or split") | problems
    if repeated.any():
        log.warning(listed("Listed more than once, and counted once", list(examples.files[repeated])))
    keep = ~repeated.to_numpy()
    keep[list(problems)] = False
    if problems:
        report = listed("Unusable rows", [f"{examples.files[row]}: {problems[row]}" for row in sorted(problems)])
        if not keep.any():
            raise UserError(f"{report}\nNo row is usable. A table's files are relative to the table.")
        if not skip_bad_rows:
            raise UserError(f"{report}\nFix them, or pass --skip-bad-rows to go on without them.")
        log.warning(report)
    return examples.take(keep)
