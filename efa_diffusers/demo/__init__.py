"""A first run on the built-in models."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from .._shared.outputs import Outputs
from ..evaluation.methods import with_words
from ..evaluation.suites import Case
from ..pipelines.loading import load_demo
from ..runs.sheet import sheet

_PICTURE = "efa.png"
_TITLES = {"repaint": "EFA,\nno training", "adapter": "EFA,\nan adapter"}


def run_demo(out: Path, seed: int = 0, *, overwrite: bool = False) -> Path:
    """Write a sheet of stock, word-added and EFA images from the same seeds, and return its path."""
    outputs = Outputs(out, "efa demo", [_PICTURE], overwrite=overwrite)
    parts = [
        _compare(load_demo("groups"), "race", "repaint", ["a photo of four doctors"] * 3, seed),
        _compare(load_demo(), "race", "adapter", ["a photo of a doctor"] * 7, seed, num_inference_steps=25),
    ]
    page = Image.new("RGB", (max(part.width for part in parts), sum(part.height for part in parts)), "white")
    for number, part in enumerate(parts):
        page.paste(part, (0, number * part.height))
    with outputs.file(_PICTURE) as draft:
        page.save(draft)
    return out / _PICTURE


def _compare(pipe: Any, axis: str, method: str, prompts: list[str], seed: int, **options: Any) -> Image.Image:
    def generate(prompts: list[str], **efa: Any) -> Any:
        return pipe(prompts, generator=torch.Generator().manual_seed(seed), **options, **efa)

    pipe.set_progress_bar_config(disable=True)
    pipe.load_efa(axis, method=method)
    fair, worded, headings = generate(prompts), [], []
    for prompt, record in zip(prompts, fair.efa, strict=True):
        draws = tuple(person.drawn for person in record.people)
        case = Case(prompt=prompt, group=prompt, seed=seed, drawn=record.drawn, people=draws if len(draws) > 1 else ())
        worded.append(with_words(pipe, case, pipe.efa_setup.axes))
        headings.append(f"{prompt.removeprefix('a photo of ')}\ndrawn: {', '.join(each[axis] for each in draws)}")
    rows = {
        "Stock": generate(prompts, efa_scale=0).images,
        "Word added": generate(worded, efa_scale=0).images,
        _TITLES[method]: fair.images,
    }
    return sheet(rows, headings)
