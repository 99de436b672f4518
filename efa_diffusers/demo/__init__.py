"""A first run on the built-in model."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from .._shared.outputs import Outputs
from ..attributes import add_words
from ..pipelines.loading import load_demo
from ..runs.sheet import sheet

_PICTURE, _IMAGES, _STEPS = "efa.png", 8, 25
_PARTS = (("race", "a photo of a doctor", "repaint"), ("gender", "a photo of a nurse", "adapter"))
_TITLES = {"repaint": "EFA,\nno training", "adapter": "EFA,\nan adapter"}


def run_demo(out: Path, seed: int = 0, *, overwrite: bool = False) -> Path:
    """Write a sheet of stock, word-added and EFA images from the same seeds, and return its path."""
    outputs, pipe = Outputs(out, "efa demo", [_PICTURE], overwrite=overwrite), load_demo()
    pipe.set_progress_bar_config(disable=True)
    parts = [_compare(pipe, *part, seed) for part in _PARTS]
    page = Image.new("RGB", (parts[0].width, sum(part.height for part in parts)))
    for number, part in enumerate(parts):
        page.paste(part, (0, number * part.height))
    with outputs.file(_PICTURE) as draft:
        page.save(draft)
    return out / _PICTURE


def _compare(pipe: Any, axis: str, prompt: str, method: str, seed: int) -> Image.Image:
    def generate(prompts: list[str], **efa: Any) -> Any:
        return pipe(prompts, num_inference_steps=_STEPS, generator=torch.Generator().manual_seed(seed), **efa)

    pipe.load_efa(axis, method=method)
    axes, fair = pipe.efa_setup.axes, generate([prompt] * _IMAGES)
    subject = pipe.efa_reader(prompt, axes).subject
    with_words = [add_words(prompt, subject, record.drawn, axes) for record in fair.efa]
    rows = {
        "Stock": generate([prompt] * _IMAGES, efa_scale=0).images,
        "Word added": generate(with_words, efa_scale=0).images,
        _TITLES[method]: fair.images,
    }
    return sheet(rows, [f"{prompt[slice(*subject)]}\ndrawn: {record.drawn.get(axis, '–')}" for record in fair.efa])
