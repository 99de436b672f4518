"""Judges a folder's images a shard at a time, and keeps each shard's findings so that an audit resumes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, TypedDict

from ..._shared.files import atomic_file
from ..._shared.keys import key_of
from ...attributes import Axis
from ...perception.base import Perception, Sighting
from ..caching import share_out
from ..matching import pair_boxes
from .pictures import Folder, Picture, subfolder
from .settings import AuditSettings

_USUAL_SHARD, _LARGEST_SHARD = 32, 128


class Finding(TypedDict):
    """What one readable image shows. It has a `file` only if the user asked for labels beside names."""

    file: str | None
    prompt: str
    folder: str
    people: list[dict[str, Any]]
    """Each one's `labels` and `drawn` values, from left to right."""
    too_small: int


def is_miss(person: dict[str, Any]) -> bool:
    return not person["drawn"].items() <= person["labels"].items()


@dataclass(kw_only=True)
class Looker:
    folder: Folder
    axes: Sequence[Axis]
    perception: Perception
    settings: AuditSettings
    cache: Path

    def __post_init__(self) -> None:
        run = self.perception.key, [axis.model_dump() for axis in self.axes], self.settings.per_image
        self.shards = {self.cache / f"{key_of(run, self.folder.key(names))}.json": names for names in self._cut()}

    def _cut(self) -> Iterator[list[str]]:
        """Where the names themselves say, so that a new image changes one shard and not all that follow."""
        shard: list[str] = []
        for name in self.folder.names:
            shard.append(name)
            if int(key_of(name), 16) % _USUAL_SHARD == 0 or len(shard) == _LARGEST_SHARD:
                yield shard
                shard = []
        if shard:
            yield shard

    def finish(self) -> None:
        share_out(list(self.shards), Path.exists, self._look_at_shard, "auditing")

    def findings(self) -> Iterator[Finding]:
        for file in self.shards:
            yield from json.loads(file.read_bytes())["findings"]

    def named(self, kind: str) -> Iterator[str]:
        """The files that are "unreadable", that have "drawn" values, or that have "missed" one."""
        for file, names in self.shards.items():
            yield from (names[place] for place in json.loads(file.read_bytes())[kind])

    def look(self, names: Sequence[str]) -> dict[str, tuple[Picture, Finding]]:
        pictures = {name: picture for name in names if (picture := self.folder.read(name))}
        found = self.perception.look_at_people([picture.image for picture in pictures.values()], self.axes)
        pairs = zip(pictures.items(), found, strict=True)
        return {name: (picture, self._finding(name, picture, people)) for (name, picture), people in pairs}

    def _look_at_shard(self, file: Path) -> None:
        names = self.shards[file]
        batches = batched(names, self.settings.batch_size, strict=False)
        found = {name: finding for batch in batches for name, (_, finding) in self.look(batch).items()}
        people = [found[name]["people"] if name in found else [] for name in names]
        notes = {
            # Sorted, so that not even their order ties the labels to the names.
            "findings": sorted(found.values(), key=json.dumps),
            "unreadable": [place for place, name in enumerate(names) if name not in found],
            "drawn": [place for place, each in enumerate(people) if any(person["drawn"] for person in each)],
            "missed": [place for place, each in enumerate(people) if any(map(is_miss, each))],
        }
        with atomic_file(file) as draft:
            draft.write_text(json.dumps(notes), "utf-8")

    def _finding(self, name: str, picture: Picture, sightings: Sequence[Sighting]) -> Finding:
        judged = [one for one in sightings if one.labels]
        people = [
            {
                "labels": {axis.name: str(one.labels[axis.name]) for axis in self.axes},
                "drawn": {axis.name: drawn[axis.name] for axis in self.axes if drawn.get(axis.name) in axis.values},
            }
            for one, drawn in zip(judged, _draws(picture, judged), strict=True)
        ]
        return Finding(
            file=_printable(name) if self.settings.per_image else None,
            prompt=_printable(picture.prompt),
            folder=_printable(subfolder(name)),
            people=people,
            too_small=len(sightings) - len(judged),
        )


def _printable(text: str) -> str:
    """A file's name or note may hold bytes that are not text."""
    return text.encode(errors="replace").decode()


def _draws(picture: Picture, people: Sequence[Sighting]) -> list[dict[str, str]]:
    """An image that was not checked has no boxes, and its draw was for the largest person."""
    if not (people and picture.steered):
        return [{}] * len(people)
    if len(boxes := [one.box for one in picture.steered if one.box]) == len(picture.steered):
        pairs = pair_boxes([one.box for one in people], boxes)
    else:
        pairs = {max(range(len(people)), key=lambda place: int(people[place].mask.sum())): 0}
    return [picture.steered[pairs[place]].drawn if place in pairs else {} for place in range(len(people))]
