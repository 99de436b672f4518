"""Writes a balanced run of images, with a manifest, and resumes it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from .._shared.errors import UserError
from .._shared.keys import key_of
from .._shared.outputs import Outputs
from .._shared.processes import join_processes
from .._shared.tables import to_csv
from ..planning.sampler import BalancedSampler
from .batches import finish_missing
from .caching import pipeline_key, setup_key
from .manifest import MANIFEST, PEOPLE, image_notes, run_tables
from .memory import Batcher
from .sampling import for_batch, sampling_options, usual_steps
from .settings import MAX_IMAGES, SamplingSettings

_MARKER = "run.json"


def generate_run(
    pipe: Any,
    prompts: Sequence[str],
    out: Path,
    settings: SamplingSettings,
    *,
    images: int,
    steps: int | None,
    **efa: Any,
) -> pd.DataFrame:
    """Make `images` images of each prompt, image i from seed `settings.seed + i`. Return the manifest.

    A file that is there is never written again, so edits to the images and the manifest survive a second run.
    """
    if len(prompts) * images > MAX_IMAGES:
        raise UserError(f"A run can have at most {MAX_IMAGES:,} images.")
    outputs = Outputs(out, "efa generate", [])
    options = sampling_options(pipe, settings, steps or usual_steps(pipe, 30))
    options |= {name: efa.pop(name) for name in ("efa_scale", "efa_check")}
    sampler = BalancedSampler(settings.seed)
    records = pipe.plan_efa(prompt=list(prompts), num_images_per_prompt=images, efa_sampler=sampler, **options, **efa)
    rows: list[dict[str, Any]] = [
        {"file": f"{index:06}.png", "prompt": prompts[index // images], "seed": settings.seed + index}
        for index in range(len(records))
    ]
    checked = any(record.method == "repaint" or (record.method and options["efa_check"]) for record in records)
    groups = any(len(record.people) > 1 for record in records)
    key = key_of(
        rows,
        [[person.drawn for person in record.people] for record in records],
        pipeline_key(pipe),
        setup_key(pipe, checked=checked),
    )
    with join_processes().main_process_first():
        _claim(outputs, options | {"key": key})

    def is_done(index: int) -> bool:
        return (out / rows[index]["file"]).exists()

    def make(batch: Sequence[int]) -> None:
        output = pipe(
            prompt=[rows[index]["prompt"] for index in batch],
            generator=[torch.Generator().manual_seed(rows[index]["seed"]) for index in batch],
            efa_attribute=[records[index] for index in batch],
            **for_batch(options, len(batch)),
        )
        for index, image, record in zip(batch, output.images, output.efa, strict=True):
            if not is_done(index):
                with outputs.file(rows[index]["file"]) as draft:
                    image.save(draft, pnginfo=image_notes(rows[index], record))

    finish_missing(Batcher(pipe, options, settings.batch_size), [range(len(rows))], is_done, make, "generating")
    manifest, people = run_tables(out, rows, [axis.name for axis in pipe.efa_setup.axes])
    for name, table in {MANIFEST: manifest, **({PEOPLE: people} if groups else {})}.items():
        if join_processes().is_main_process and outputs.state(name) in ("absent", "ours"):
            with outputs.file(name) as draft:
                draft.write_text(to_csv(table), "utf-8")
    return manifest


def _claim(outputs: Outputs, run: dict[str, Any]) -> None:
    """A folder holds one run, so that resuming can neither mix two nor overwrite one."""
    out, text = outputs.folder, json.dumps(run, indent=2) + "\n"
    if (out / _MARKER).is_file() and (out / _MARKER).read_bytes() == text.encode():
        return
    if (
        (out / _MARKER).exists()
        or any((out / name).exists() for name in (MANIFEST, PEOPLE))
        or any(out.glob("[0-9]" * 6 + ".png"))
    ):
        raise UserError(f"{out} holds another run (other prompts, model, adapter or settings). Choose another --out.")
    with outputs.file(_MARKER) as draft:
        draft.write_bytes(text.encode())
