"""The paper's recipe on the built-in model, tuned to the default recipe's hit rate. Run it again to resume.

    python examples/benchmarks/efa_paper_recipe.py runs/paper [--budget 5] [--offset -4.2]

Its best settings on the validation occupations are far from its defaults. Trained on images made at guidance 7.5, it
learns their exaggerated look, which guidance then exaggerates again; so its images are made at guidance 2.
"""

from bisect import bisect_left
from pathlib import Path
from typing import Literal

import tyro

from efa_diffusers import EFAAdapter, load_demo, read_axes
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.training import TrainingSettings, train
from efa_diffusers.training.rounds import with_logit_offset

BUDGETS = {
    1: {"images": 320, "sampling_steps": 20, "steps": 750, "learning_rate": 5e-4},
    5: {"images": 1900, "sampling_steps": 50, "steps": 2100, "learning_rate": 3e-4},
}
"""In multiples of the default recipe's denoiser passes."""
OFFSETS, HIT_RATE = [round(-0.7 * step, 1) for step in range(20, -1, -1)], 0.98
"""The lowest offset to the attribute's logits that reaches this hit rate keeps the most background."""


def main(out: Path, /, budget: Literal[1, 5] = 1, offset: float | None = None) -> None:
    pipe, folder = load_demo(), out / f"budget-{budget}"
    if not (folder / "adapter").exists():
        settings = TrainingSettings(recipe="paper", guidance_scale=2, regularisation=0.4, **BUDGETS[budget])
        train(pipe, read_axes("race")[1], settings, out=folder / "adapter")
    trained = EFAAdapter.load(folder / "adapter")

    def measure(offset: float, suite: str, **options) -> dict:
        with_logit_offset(trained, offset).save(folder / "offset", overwrite=True)
        pipe.load_efa(folder / "offset")
        settings = EvaluationSettings(suite=suite, metrics=(), cache=out / "images", **options)
        figures = evaluate(pipe, folder / suite, settings)["methods"]["efa"]
        print(f"{suite}, offset {offset}: hit rate {figures['hit_rate']:.1%}, {figures['psnr']:.1f} dB", flush=True)
        return figures

    def is_enough(offset: float) -> bool:
        return measure(offset, "validation", preservation="none")["hit_rate"] >= HIT_RATE

    if offset is None:
        offset = OFFSETS[bisect_left(OFFSETS, True, hi=len(OFFSETS) - 1, key=is_enough)]
    measure(offset, "basic", images=32)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
