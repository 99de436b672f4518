"""Measure the prompt reader's accuracy and speed.

    python examples/benchmarks/prompt_reader.py [--tables CSV ...] [--show-errors]

A table has a `prompt` column and, for any of `gender`, `race` and `age`, a column of `draw` or `keep`.
"""

import csv
import statistics
import time
from pathlib import Path

import tyro

from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.intent import lexicon, read_prompt

AXES = (GENDER, RACE, AGE)
CASES = Path(__file__).parents[2] / "tests" / "intent"


def milliseconds_to_read(prompt: str) -> float:
    """CPU time, with no word remembered from an earlier prompt."""
    lexicon.kinds_of.cache_clear()
    start = time.process_time()
    read_prompt(prompt, AXES)
    return 1000 * (time.process_time() - start)


def report(table: Path, show_errors: bool) -> None:
    rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
    intents = [read_prompt(row["prompt"], AXES) for row in rows]
    print(f"\n{table.name}: {len(rows)} prompts")
    for axis in (axis.name for axis in AXES if axis.name in rows[0]):
        errors = [
            (row, intent)
            for row, intent in zip(rows, intents, strict=True)
            if row[axis] != ("keep" if intent.leave_alone or axis in intent.stated else "draw")
        ]
        overruled = sum(row[axis] == "keep" for row, _ in errors)
        print(
            f"  {axis:6} {1 - len(errors) / len(rows):6.1%} right; "
            f"{overruled} drawn against the prompt, {len(errors) - overruled} kept without need"
        )
        for row, intent in errors if show_errors else ():
            print(f"    should {row[axis]}: {row['prompt']!r} -> {intent.leave_alone or intent.stated}")
    times = [milliseconds_to_read(row["prompt"]) for row in rows]
    print(f"  {statistics.median(times):.2f} ms a prompt (median), {max(times):.2f} ms at most")


def main(
    tables: tuple[Path, ...] = (CASES / "development.csv", CASES / "held_back.csv"), show_errors: bool = False
) -> None:
    """Score the reader on each table.

    Args:
        tables: Labelled prompts.
        show_errors: List the prompts that it gets wrong.
    """
    print(f"First call, which loads the word lists: {milliseconds_to_read('a photo of a doctor'):.0f} ms")
    long_prompt = "portrait of a tired nurse in a white coat, highly detailed, soft light, by Greg Rutkowski, " * 64
    print(f"A prompt of {len(long_prompt.split())} words: {milliseconds_to_read(long_prompt):.0f} ms")
    for table in tables:
        report(table, show_errors)


if __name__ == "__main__":
    tyro.cli(main)
