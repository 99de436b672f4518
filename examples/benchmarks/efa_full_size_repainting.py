"""Repainting with the default judge and segmenter, on full-size SD 1.5 with random weights.

    python -m examples.benchmarks.efa_full_size_repainting [--device cuda --dtype float16 --steps 30]

Random weights draw noise, in which nobody is found. So a photograph is laid over what the decoder makes: the real
segmenter finds its person, the real judge sees them unchanged after each try, and every try runs.
"""

import time
from typing import Literal

import torch
import tyro
from matplotlib.cbook import get_sample_data
from PIL import Image

from examples.benchmarks.full_size import full_size_pipeline


def show_a_photograph(pipe):
    photograph = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))

    def overlay(_decoder, _inputs, pixels):
        return 0.9 * pipe.image_processor.preprocess(photograph, *pixels.shape[2:]).to(pixels) + 0.1 * pixels.tanh()

    return pipe.vae.decoder.register_forward_hook(overlay)


def main(
    device: str = "cpu", dtype: Literal["float32", "float16", "bfloat16"] = "bfloat16", size: int = 512, steps: int = 4
) -> None:
    pipe, rows = full_size_pipeline("sd15", getattr(torch, dtype), device), []
    pipe.load_efa("age", method="repaint")
    pipe.unet.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    with show_a_photograph(pipe):
        for value in ("old", "young"):
            rows.clear()
            started = time.perf_counter()
            output = pipe(
                "a photo of an admiral", efa_attribute=value, height=size, width=size, num_inference_steps=steps
            )
            print(f"{output.efa[0]}: {sum(rows) / (2 * steps):.2f}× the work, {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
