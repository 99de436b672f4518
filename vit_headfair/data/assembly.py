"""Checks the image of every row, and keeps one usable row for each photograph."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.progress import progress

from ..tasks import MISSING
from .copies import SKETCH_BYTES, are_copies, fingerprint, originals, sketch
from .examples import Examples
from .images import UNREADABLE
from .splits import SPLIT_ORDER
from .workers import in_order, worker_count

_LISTED_ROWS = 50
_CHUNK = 32
log = logging.getLogger(__name__)


def listed(heading: str, entries: Sequence[tuple[object, str]]) -> str:
    """`entries` are files, each with what is wrong with it."""
    lines = [f"{file}: {reason}" for file, reason in entries[:_LISTED_ROWS]]
    more = [f"and {len(entries) - _LISTED_ROWS} more"] if len(entries) > _LISTED_ROWS else []
    return "\n  ".join([f"{heading} ({len(entries)}):", *lines, *more])


class _Seen(NamedTuple):
    """What is kept of an image once it has been opened."""

    problem: str = ""
    fingerprint: str = ""
    region: str = ""
    pixels: int = 0
    sketch: np.ndarray = np.zeros(SKETCH_BYTES, np.uint8)
    greys: np.ndarray = np.zeros(256, np.uint8)


def _look_at_images(rows: Examples) -> list[np.ndarray]:
    """One array for each field of `_Seen`."""

    def look(row: int) -> _Seen:
        try:
            image, region = rows.picture(row)
        except UNREADABLE as error:
            return _Seen(str(error) or "it cannot be read")
        return _Seen(
            "", fingerprint(image), fingerprint(region) if region else "", image.width * image.height, *sketch(image)
        )

    def look_at_all(chunk: Sequence[int]) -> list[np.ndarray]:
        problems, *others = zip(*map(look, chunk), strict=True)
        return [np.array(problems, object), *map(np.array, others)]

    chunks = list(batched(range(len(rows)), _CHUNK, strict=False))
    seen = in_order(look_at_all, chunks, rows.in_workers and worker_count(beside_cpu_model=False))
    return list(map(np.concatenate, zip(*progress(seen, "checking images", len(chunks), leave=False), strict=True)))


def assemble(rows: Examples, *, skip_bad_rows: bool) -> Examples:
    """The usable rows. The others are listed, and those that point to a mistake are an error unless skipped."""
    problems, fingerprints, regions, pixels, sketches, greys = _look_at_images(rows)
    problems[(problems == "") & (rows.labels == MISSING)] = f"no {rows.label}"
    rows = replace(rows, fingerprints=fingerprints, regions=regions, sketches=sketches)
    usable, doubts = problems == "", np.full(len(rows), "", object)
    if usable.any():
        problems[usable], doubts[usable] = _sort_out_copies(rows.take(usable), pixels[usable], greys[usable])
    bad, doubtful = (
        [(rows.files[row], each[row]) for row in np.flatnonzero(each != "")] for each in (problems, doubts)
    )
    keep = (problems == "") & (doubts == "")
    if not keep.any():
        report = listed("Unusable rows", bad + doubtful)
        raise UserError(f"{report}\nNo row is usable. A table's files are relative to the table.")
    if bad and not skip_bad_rows:
        raise UserError(f"{listed('Unusable rows', bad)}\nFix them, or pass --skip-bad-rows to go on without them.")
    if left_out := (*bad, *rows.left_out, *doubtful):
        log.warning(listed("Left out", left_out))
    return replace(rows.take(keep), left_out=left_out)


def _sort_out_copies(rows: Examples, pixels: np.ndarray, greys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two reasons for each row, mostly empty: why it is a mistake, and why it is left out although it may not be."""
    answers = np.unique(rows.answers, axis=0, return_inverse=True)[1].ravel()

    def confirm(one: int, other: int) -> bool:
        first, second = (picture.image for picture in rows.read(np.array([one, other])))
        return are_copies(first, second, labelled_alike=answers[one] == answers[other])

    table = pd.DataFrame(
        {
            "photograph": originals(rows.fingerprints, rows.sketches, greys, confirm),
            "split": 0 if rows.splits is None else pd.Series(rows.splits).map(SPLIT_ORDER),
            "has_no_group": rows.groups.codes == MISSING,
            "smallness": -pixels,
            "fingerprint": rows.fingerprints,
            "file": rows.files,
            "answers": answers,
            "group": np.where(rows.groups.codes == MISSING, np.nan, rows.groups.codes),
        }
    )
    # The copy that counts is the one that training sees, and then the most useful one.
    table = table[table.duplicated("photograph", keep=False)].sort_values(list(table.columns[:6]))

    def disagree(key: str, *columns: str) -> pd.Series:
        return (table.groupby(key)[["answers", "group", *columns]].transform("nunique") > 1).any(axis=1)

    files = table.groupby("photograph")["file"]
    first, last = files.transform("first"), files.transform("last")
    other = first.where(first != table["file"], last)
    mistakes, doubts = np.full((2, len(rows)), "", object)
    for reasons, chosen, reason in [
        (doubts, table.duplicated("photograph"), "a copy of " + first + ", so it counts once"),
        (doubts, disagree("photograph"), "a copy of " + other + ", which has another label or group"),
        (mistakes, disagree("fingerprint"), "the same image as " + other + ", which has another label or group"),
        (
            mistakes,
            disagree("file", "split"),
            pd.Series("listed again with another label, group or split", table.index),
        ),
    ]:
        reasons[table.index[chosen]] = reason[chosen]
    return mistakes, np.where(mistakes == "", doubts, "")
