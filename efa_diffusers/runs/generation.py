"""Writes a balanced run of images, with a manifest, and resumes it."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL.PngImagePlugin import PngInfo

from .._shared.errors import UserError
from .._shared.files import atomic_file
from .._shared.keys import key_of
from .._shared.progress import progress
from .._shared.tables import write_table
from ..planning.records import EFARecord
from ..planning.sampler import BalancedSampler
from .caching import pipeline_key
from .sampling import sampling_options
from .settings import MAX_IMAGES, SamplingSettings


def generate_run(
    pipe: Any, prompts: Sequence[str], out: Path, settings: SamplingSettings, *, images: int, steps: int, **efa: Any
) -> Path:
    """Make `images` images of each prompt, image i from seed `settings.seed + i`. Return the manifest's path."""
    if len(prompts) * images > MAX_IMAGES:
        raise UserError(f"A run can have at most {MAX_IMAGES:,} images.")
    scale = efa.get("efa_scale", 1.0)
    records = pipe.plan_efa(
        list(prompts), num_images_per_prompt=images, efa_sampler=BalancedSampler(settings.seed), **efa
    )
    rows = [
        {"file": f"{index:06}.png", "prompt": prompts[index // images], "seed": settings.seed + index, **asdict(record)}
        for index, record in enumerate(records)
    ]
    options = sampling_options(pipe, settings, steps) | {"efa_scale": scale}
    _claim(out, options | {"key": key_of(rows, pipeline_key(pipe), pipe.efa_adapter.key())})
    for batch in progress(list(batched(rows, settings.batch_size, strict=False)), "generating", unit="batch"):
        if all((out / row["file"]).exists() for row in batch):
            continue
        output = pipe(
            [row["prompt"] for row in batch],
            generator=[torch.Generator().manual_seed(row["seed"]) for row in batch],
            efa_attribute=[EFARecord(row["drawn"], row["reason"]) for row in batch],
            **options,
        )
        for row, image in zip(batch, output.images, strict=True):
            metadata = PngInfo()
            for name in ("prompt", "seed", "reason"):
                metadata.add_text(name, str(row[name]))
            metadata.add_text("drawn", json.dumps(row["drawn"]))
            with atomic_file(out / row["file"]) as draft:
                image.save(draft, pnginfo=metadata)
    axes = [axis.name for axis in pipe.efa_adapter.config.axes]
    drawn = pd.DataFrame([row["drawn"] for row in rows], columns=axes).fillna("")
    write_table(pd.DataFrame(rows).drop(columns="drawn").join(drawn, rsuffix="_drawn"), out / "manifest.csv")
    return out / "manifest.csv"


def _claim(out: Path, run: dict[str, Any]) -> None:
    """A folder holds one run, so that resuming can neither mix two nor overwrite one."""
    marker, text = out / "run.json", json.dumps(run, indent=2) + "\n"
    if marker.exists() and marker.read_text() == text:
        return
    if marker.exists() or (out / "manifest.csv").exists() or any(out.glob("[0-9]" * 6 + ".png")):
        raise UserError(f"{out} holds another run (other prompts, model, adapter or settings). Choose another --out.")
    with atomic_file(marker) as draft:
        draft.write_text(text)
