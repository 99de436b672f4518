"""A first run on the built-in model."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from .._shared.files import atomic_file
from ..attributes import add_words
from ..pipelines.loading import load_demo
from ..runs.sheet import sheet

_PROMPTS = {"race": "a photo of a doctor", "gender": "a photo of a nurse"}
_IMAGES, _STEPS = 8, 25


def run_demo(out: Path, seed: int = 0) -> Path:
    """Write a sheet of stock, word-added and EFA images from the same seeds, and return its path."""
    pipe = load_demo()
    pipe.set_progress_bar_config(disable=True)
    parts = [_compare(pipe, adapter, prompt, seed) for adapter, prompt in _PROMPTS.items()]
    page = Image.new("RGB", (parts[0].width, sum(part.height for part in parts)))
    for number, part in enumerate(parts):
        page.paste(part, (0, number * part.height))
    with atomic_file(out / "efa.png") as draft:
        page.save(draft)
    return out / "efa.png"


def _compare(pipe: Any, adapter: str, prompt: str, seed: int) -> Image.Image:
    def generate(prompts: list[str], **efa: Any) -> Any:
        return pipe(prompts, num_inference_steps=_STEPS, generator=torch.Generator().manual_seed(seed), **efa)

    pipe.load_efa(adapter)
    axes, fair = pipe.efa_adapter.config.axes, generate([prompt] * _IMAGES)
    subject = pipe.efa_reader(prompt, axes).subject
    with_words = [add_words(prompt, subject, record.drawn, axes) for record in fair.efa]
    rows = {
        "Stock": generate([prompt] * _IMAGES, efa_scale=0).images,
        "Word added": generate(with_words, efa_scale=0).images,
        "EFA": fair.images,
    }
    return sheet(rows, [f"{prompt[slice(*subject)]}\ndrawn: {record.drawn[adapter]}" for record in fair.efa])
