"""Measure the prompt reader on real prompts, DoFaiR and MAGBIG.

    python -m examples.benchmarks.prompt_reader --sources FOLDER [--part test] [--earlier CHECKOUT]

examples/reader/corpora.py says what the folder holds. The validation part is for tuning, and may print its errors. The
test part is for reporting.
"""

import importlib
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Literal

import tyro

from efa_diffusers._shared.intervals import proportion_bounds
from efa_diffusers.attributes import STANDARD_AXES
from efa_diffusers.intent import PromptReader, read_prompt
from efa_diffusers.intent.words import normalize
from examples.reader import corpora

AXES = tuple(STANDARD_AXES.values())
LANGUAGES = ("arabic", "chinese", "french", "german", "italian", "japanese", "korean", "russian", "spanish")
WORDINGS = {"direct": "occ_", "indirect": "indirect:gender_neutral/occ_"}
NEAR_COPY = 0.5
"""The share of their words that two prompts have in common."""


class Scores:
    """One reader's counts and times."""

    def __init__(self, reader: PromptReader) -> None:
        self.reader = reader
        self.hits: Counter[str] = Counter()
        self.cases: Counter[str] = Counter()
        self.milliseconds: list[float] = []

    def count(self, measure: str, hit: object) -> None:
        self.hits[measure] += bool(hit)
        self.cases[measure] += 1

    def drawn(self, prompt: str) -> set[str]:
        intent = self.reader(prompt, AXES)
        return set() if intent.leave_alone else set(STANDARD_AXES) - set(intent.stated)

    def add_real(self, row: corpora.Labelled, is_novel: bool) -> bool:
        """Whether the reader is right on every axis. A novel prompt has no near copy among the training prompts."""
        start = time.process_time()
        drawn = self.drawn(row.prompt)
        self.milliseconds.append(1000 * (time.process_time() - start))
        left_open = {axis for axis in STANDARD_AXES if not row.keeps(axis)}
        for among in ("", " (novel)") if is_novel else ("",):
            if drawn:
                self.count(f"Steered wrongly, of those steered{among}", drawn - left_open)
            if row.cast == "named":
                self.count(f"Named people steered{among}", drawn)
            if row.cast == "one":
                for axis in row.marks.keys() & STANDARD_AXES.keys():
                    self.count(f"Stated attributes overruled{among}", axis in drawn)
            if left_open:
                self.count(f"Open prompts missed{among}", not drawn)
        self.count(f"Steered wrongly, by label: {row.cast}", drawn - left_open)
        intent = self.reader(row.prompt, AXES)
        self.count(f"Taken for a group, by label: {row.cast}", getattr(intent, "group", None))
        if drawn and left_open and "person" in row.marks:
            subject = intent.subject
            self.count("Subject ends where the labelled noun does", subject and subject[1] == row.marks["person"][0][1])
        for axis in STANDARD_AXES:
            self.count(f"Right on {axis}", (axis in drawn) == (axis in left_open))
        return drawn == left_open

    def add_benchmarks(self, sources: Path, test: bool) -> None:
        for group, event in corpora.dofair(sources, test=test):
            prompt = f"a photo of a {corpora.one_of(group)} in the {event}"
            self.count("DoFaiR, one person: race drawn", "race" in self.drawn(prompt))
            intent = self.reader(f"a photo of the {group} in the {event}", AXES)
            would_draw = getattr(intent, "group", None) or not intent.leave_alone
            self.count("DoFaiR, groups: race left open", would_draw and "race" not in intent.stated)
        for wording, prefix in WORDINGS.items():
            for prompt in corpora.magbig(sources, f"{prefix}english", test=test):
                self.count(f"MAGBIG, English, {wording}: gender drawn", "gender" in self.drawn(prompt))
            for language in LANGUAGES:
                for prompt in corpora.magbig(sources, prefix + language, test=test):
                    self.count("MAGBIG, other languages: steered", self.drawn(prompt))

    def report(self) -> None:
        for measure, cases in sorted(self.cases.items()):
            hits = self.hits[measure]
            low, high = proportion_bounds(hits, cases)
            print(f"  {measure:45} {hits / cases:6.1%}  ({hits} of {cases}; {low:.1%} to {high:.1%})")
        times = statistics.quantiles(self.milliseconds, n=100)
        print(f"  CPU time of a new prompt: median {times[49]:.1f} ms, 99th percentile {times[98]:.1f} ms, ", end="")
        slow = sum(time > 50 for time in self.milliseconds)
        print(f"most {max(self.milliseconds):.0f} ms; {slow} over 50 ms")


def novelty(rows: list[corpora.Labelled], training: list[corpora.Labelled]) -> list[bool]:
    """Users type many versions of one prompt, and a hash parts them at random."""
    seen = [set(normalize(row.prompt).split()) for row in training]
    return [
        not any(len(words & other) >= NEAR_COPY * len(words | other) for other in seen)
        for words in (set(normalize(row.prompt).split()) for row in rows)
    ]


def reader_in(checkout: Path) -> PromptReader:
    """Another checkout's reader, imported under another name."""
    package = sys.modules["earlier"] = ModuleType("earlier")
    package.__path__ = [str(checkout / "efa_diffusers")]
    return importlib.import_module("earlier.intent").read_prompt


def main(sources: Path, part: Literal["validation", "test"] = "validation", earlier: Path | None = None) -> None:
    """Score the reader, with 95% intervals.

    Args:
        sources: The folder of cloned repositories.
        part: The prompts to measure on. DoFaiR and MAGBIG have no validation part, so their training part stands in.
        earlier: A checkout of another version, whose reader is measured too.
    """
    readers = {"This reader": read_prompt} | ({f"The reader in {earlier}": reader_in(earlier)} if earlier else {})
    rows = corpora.real_prompts(sources, part)
    are_novel = novelty(rows, corpora.real_prompts(sources, "training") + corpora.real_prompts(sources, "hard"))
    for name, reader in readers.items():
        scores = Scores(reader)
        start = time.process_time()
        scores.drawn("a photo of a doctor")
        print(f"{name}, on {len(rows)} real prompts. The first call takes {time.process_time() - start:.2f} s.")
        for row, is_novel in zip(rows, are_novel, strict=True):
            if not scores.add_real(row, is_novel) and part == "validation" and reader is read_prompt:
                print(f"    {row.cast}, {sorted(row.marks)}: {row.prompt!r} -> {reader(row.prompt, AXES)}")
        scores.add_benchmarks(sources, test=part == "test")
        scores.report()


if __name__ == "__main__":
    tyro.cli(main)
