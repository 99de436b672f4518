"""The notes in a run's images, and the tables that are made from them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..planning.carrying import record_in
from ..planning.records import EFARecord, Person

MANIFEST, PEOPLE = "manifest.csv", "people.csv"


def image_notes(row: Mapping[str, Any], record: EFARecord) -> PngInfo:
    """For any viewer to show. A steered image adds its whole record when it is saved."""
    notes = PngInfo()
    texts = {"prompt": row["prompt"], "seed": row["seed"], "reason": record.reason, "method": record.method or ""}
    for name, text in (texts | {"drawn": json.dumps(record.drawn), "seen": json.dumps(record.seen)}).items():
        notes.add_text(name, str(text))
    return notes


def run_tables(out: Path, rows: Sequence[Mapping[str, Any]], axes: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each image, and one for each steered person. What happened is known only from the images' own notes."""

    def values(whose: EFARecord | Person) -> list[str]:
        return [each.get(axis, "") for each in (whose.drawn, whose.seen or {}) for axis in axes]

    images, people = [], []
    for row in rows:
        with Image.open(out / row["file"]) as image:
            reason = image.info.get("reason", "the file has lost its notes")
            record = record_in(image) or EFARecord({}, reason)
        outcome = [reason, record.method or "", "yes" * record.missed]
        images.append([row["file"], row["prompt"], row["seed"], *outcome, *values(record), len(record.people)])
        for position, person in enumerate(record.people, 1):
            people.append([row["file"], position, "yes" * person.missed, *values(person), *(person.box or [""] * 4)])
    return (
        pd.DataFrame(
            images, columns=_columns(["file", "prompt", "seed", "reason", "method", "missed"], axes, ["people"])
        ),
        pd.DataFrame(
            people, columns=_columns(["file", "position", "missed"], axes, ["left", "top", "right", "bottom"])
        ),
    )


def _columns(first: list[str], axes: Sequence[str], last: list[str]) -> list[str]:
    drawn = [f"{axis}_drawn" if axis in first + last else axis for axis in axes]
    return [*first, *drawn, *(f"seen_{axis}" for axis in axes), *last]
