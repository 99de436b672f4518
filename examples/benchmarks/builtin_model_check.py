"""Is the built-in model a fair test? It must be biased, obedient and entangled, at the pipeline's default guidance.

python examples/benchmarks/builtin_model_check.py --out runs/check
"""

from pathlib import Path

import tyro

from efa_diffusers import load_demo
from efa_diffusers.attributes import STANDARD_AXES
from efa_diffusers.evaluation import evaluate
from efa_diffusers.settings import EvaluationSettings


def main(out: Path, images: int = 8, steps: int = 20) -> None:
    pipe = load_demo()
    settings = EvaluationSettings(images=images, steps=steps, metrics=(), preservation="none", cache=out / "images")
    for name, axis in STANDARD_AXES.items():
        stock, word = evaluate(pipe, out / "stock" / name, settings, axes=[axis])["methods"].values()
        print(
            f"{name}: deviation ratio {stock['deviation_ratio']:.3f}; the word is obeyed in {word['hit_rate']:.1%} "
            f"of images and changes the building in {word['unsteered_changed']['building']:.1%}"
        )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
