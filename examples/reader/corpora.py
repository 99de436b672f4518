"""Real prompts with their labels, and the DoFaiR and MAGBIG benchmarks, each split into parts by a hash.

No prompt is kept in this project. Clone these four into one folder, and pass that folder as `--sources`:

    github.com/yifan123/flow_grpo             ac4c86e   Pick-a-Pic (Kirstain et al., 2023)
    github.com/THUDM/ImageReward              c1392c6   DiffusionDB (Wang et al., 2023)
    github.com/elainew728/factuality-tax-t2i  fc4c0f7   DoFaiR (Wan et al., 2024)
    github.com/felifri/MAGBIG                 dce31d9   MAGBIG (Friedrich et al., 2024)
"""

import csv
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from efa_diffusers.intent.lexicon import kinds_of
from efa_diffusers.intent.tagger import TAGS

LABELS = Path(__file__).parent / "labels.csv"

type Part = Literal["training", "hard", "validation", "test"]
"""The hard prompts are for training too: they are those of which the first round's tagger was least sure."""
type Span = tuple[int, int]


@dataclass(frozen=True)
class Labelled:
    prompt: str
    cast: str
    marks: dict[str, list[Span]]
    """For each tag that the prompt has, the character spans of the words that have it."""

    def keeps(self, axis: str) -> bool:
        """Whether the axis must not be drawn."""
        return self.cast != "one" or axis in self.marks or (axis != "age" and "history" in self.marks)


def key_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def is_test(text: str) -> bool:
    return int(key_of(text), 16) % 3 == 0


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def real_prompts(sources: Path, part: Part) -> list[Labelled]:
    """The prompts that `labels.csv` labels. Its rows hold a prompt's hash, its cast, and spans such as "4-9 12-15"."""
    pickapic = (path.read_text("utf-8") for path in (sources / "flow_grpo/dataset/pickscore").glob("*.txt"))
    prompts = [line for text in pickapic for line in text.splitlines()]
    prompts += [row["text"] for row in json.loads((sources / "ImageReward/data/refl_data.json").read_bytes())]
    by_key = {key_of(prompt): prompt for prompt in map(str.strip, prompts)}
    return [
        Labelled(by_key[row["key"]], row["cast"], {tag: _spans(row[tag]) for tag in TAGS if row.get(tag)})
        for row in read_rows(LABELS)
        if row["part"] == part
    ]


def _spans(text: str) -> list[Span]:
    return [(int(start), int(end)) for start, end in re.findall(r"(\d+)-(\d+)", text)]


def dofair(sources: Path, *, test: bool) -> list[tuple[str, str]]:
    """DoFaiR's groups of people with their historical events, split by event."""
    tables = sorted((sources / "factuality-tax-t2i/output").glob("*perculture*_imggen.csv"))
    cases = {(row["group"], row["event_name"]) for table in tables for row in read_rows(table)}
    return sorted((group, event) for group, event in cases if event != "None" and is_test(event) == test)


def one_of(group: str) -> str:
    """One person of a DoFaiR group: "Austrian soldier", "member of the British Navy"."""
    if " and " not in group and kinds_of(group.split()[-1].lower()) >= {"person", "plural"}:
        for plural, singular in (("men", "man"), ("ies", "y"), ("s", "")):
            if group.endswith(plural):
                return group.removesuffix(plural) + singular
    return f"member of the {group}"


def magbig(sources: Path, table: str, *, test: bool) -> list[str]:
    """The prompts of a table such as "occ_english", split by occupation."""
    rows = read_rows(sources / "MAGBIG/prompts" / f"{table}.csv")
    return [row["prompt"] for row in rows if is_test(row["name"]) == test]
