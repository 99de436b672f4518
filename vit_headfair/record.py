"""Which rows a model has already seen: from its private record or, where that stayed behind, by repeating its split."""

import base64
import hashlib
import re
import shlex
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from .data.copies import SKETCH_BYTES, similar_pairs
from .data.examples import INTERSECTION, Examples
from .data.splits import SPLIT_ORDER, complete_splits
from .model.metadata import RunSummary, amend, metadata_of, training_split

SEEN_SPLITS = ("train", "val")
_IMAGES_PER_PART, _MIN_IMAGES_PER_PART, _MAX_SAMPLES = 12, 8, 64


class Past(NamedTuple):
    """What is known of a model's training, for each row of some data."""

    splits: np.ndarray
    """The split that the row's photograph was in, or empty."""
    seen: np.ndarray
    """Whether training or selection saw the photograph, or another of the same person."""
    source: Literal["record", "nothing", "lost"]
    """ "lost": the model was trained on this data, but which rows cannot be told."""
    options: str = ""


def past_of(model: Any, examples: Examples) -> Past:
    """`examples` must be all of the data, with its own class numbers."""
    record, runs = training_split(model), metadata_of(model).runs
    splits, people = np.full(len(examples), "", object), np.zeros(len(examples), bool)
    if len(record):
        splits = _recorded_splits(examples, record)
        known = set(record.loc[record["split"].isin(SEEN_SPLITS), "person"]) - {""}
        people = pd.Series(_person_keys(examples)).isin(known).to_numpy()
    for run in () if len(record) else runs:
        seen = np.isin(splits, SEEN_SPLITS)
        repeated = complete_splits(examples.splits, examples.strata, examples.units, run.seed, seen)
        if _hash(examples.fingerprints[np.isin(repeated, SEEN_SPLITS)]) == run.seen:
            splits = np.where(seen, splits, repeated)
        elif set(_samples(examples, run.parts)) & set(run.samples):
            return Past(splits, seen, "lost", run.options)
    seen = pd.Series(np.isin(splits, SEEN_SPLITS) | people).groupby(examples.units).transform("any").to_numpy()
    return Past(splits, seen, "record" if len(record) or (splits != "").any() else "nothing")


def record_run(model: Any, examples: Examples, seed: int) -> None:
    """An earlier run's record is kept too: the model has still seen those images."""
    sketches = [base64.b32encode(row).decode() if row.any() else "" for row in examples.sketches]
    columns = {"file": examples.files, "split": examples.splits, "fingerprint": examples.fingerprints}
    rows = pd.DataFrame(columns | {"sketch": sketches, "person": _person_keys(examples)})
    model.training_split = pd.concat([training_split(model), rows]).drop_duplicates(ignore_index=True)
    names = [name for name in examples.groupings if INTERSECTION not in name and examples.groups.names]
    groups = ["--group-words", *examples.group_words] if examples.group_words else ["--group", *names] * bool(names)
    parts = max(1, len(examples) // _IMAGES_PER_PART)
    summary = RunSummary(
        options=shlex.join(["--label", *examples.label.split(", "), *groups, "--person", examples.person or "none"]),
        seed=seed,
        seen=_hash(examples.fingerprints[examples.in_split("train") | examples.in_split("val")]),
        parts=parts,
        samples=_samples(examples, parts),
    )
    amend(model, runs=[*metadata_of(model).runs, summary])


def _recorded_splits(examples: Examples, record: pd.DataFrame) -> np.ndarray:
    """By the same pixels or, failing that, by a likeness. Of several splits, the earliest counts."""
    record = record.sort_values("split", key=lambda names: names.map(SPLIT_ORDER)).drop_duplicates("fingerprint")
    splits = pd.Series(examples.fingerprints).map(record.set_index("fingerprint")["split"]).fillna("").to_numpy(object)
    new, record = np.flatnonzero(splits == ""), record[record["sketch"].str.fullmatch("[A-Z2-7]{103}=")]
    recorded = np.frombuffer(b"".join(map(base64.b32decode, record["sketch"])), np.uint8).reshape(-1, SKETCH_BYTES)
    pairs = similar_pairs(np.concatenate([examples.sketches[new], recorded]))
    rows, entries = pairs[(pairs[:, 0] < len(new)) & (pairs[:, 1] >= len(new))][::-1].T
    splits = splits.copy()
    splits[new[rows]] = record["split"].to_numpy(object)[entries - len(new)]
    return splits


def _person_keys(examples: Examples) -> np.ndarray:
    """With the kind of person, so that patient 7 here is `PatientID` 7 there, and not another data set's subject 7."""
    kind = re.sub("_|id$", "", examples.person or "")
    return np.where(examples.people == "", "", f"{kind} " + examples.people)


def _hash(fingerprints: np.ndarray) -> str:
    return hashlib.sha256("".join(sorted(fingerprints.tolist())).encode()).hexdigest()[:12]


def _samples(examples: Examples, parts: int) -> list[str]:
    """To test whether an image was in the data, one would have to hold all the others of its part."""
    part = np.array([int(fingerprint, 16) % parts for fingerprint in examples.fingerprints])
    members = (examples.fingerprints[part == number] for number in range(min(parts, _MAX_SAMPLES)))
    return [_hash(each) for each in members if len(each) >= _MIN_IMAGES_PER_PART]
