"""Repainting on the built-in model under other samplers, and with a judge that errs. Run it again to resume.

python examples/benchmarks/efa_repainting.py runs/repainting samplers|judge

With `samplers --method adapter`, it measures the shipped adapter in repainting's place, unchecked.

The late word starts a quarter of the way in, which is what efa_tables.py chooses under the default sampler.
"""

import random
from dataclasses import replace
from pathlib import Path
from typing import Literal

import diffusers
import tyro
from markdown_tables import markdown

from efa_diffusers import Perception, load_model, read_axes
from efa_diffusers.attributes import STANDARD_AXES
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.perception import PerceptionSettings, load_perception

SAMPLERS = {
    "Euler a": (diffusers.EulerAncestralDiscreteScheduler, {}, {}),
    "DPM++ 2M Karras": (diffusers.DPMSolverMultistepScheduler, {"use_karras_sigmas": True}, {}),
    "UniPC": (diffusers.UniPCMultistepScheduler, {}, {}),
    "DDIM, 8 steps": (diffusers.DDIMScheduler, {}, {"steps": 8}),
    "Euler, 4 steps, no guidance": (diffusers.EulerDiscreteScheduler, {}, {"steps": 4, "guidance_scale": 1}),
}


def erring(perception: Perception, rate: float) -> Perception:
    """Gives another value for that share of images on each axis, with no sign of doubt. An image's answer is fixed."""

    def judge(images):
        labels, rngs = perception.judge(images), [random.Random(image.tobytes()) for image in images]
        return {
            name: [
                rng.choice([value for value in axis.values if value != label]) if rng.random() < rate else str(label)
                for label, rng in zip(labels[name], rngs, strict=True)
            ]
            for name, axis in STANDARD_AXES.items()
        }

    return replace(perception, judge=judge, judge_name=f"{perception.judge_name}, wrong {rate:.0%} of the time")


def row(title: str, results: dict) -> list[str]:
    word, late, efa = (results["methods"][name] for name in ("prompt", "late_word", "efa"))
    changed = efa["unsteered_changed"]
    return [
        title,
        *(f"{figures['hit_rate']:.1%}, {figures['psnr_changed']:.1f} dB" for figures in (word, late, efa)),
        ", ".join(f"{name} {changed[name]:.1%}" for name in changed["intervals"]),
        f"{efa['denoiser_work']:.2f}×",
    ]


def main(
    out: Path,
    part: Literal["samplers", "judge"],
    /,
    axes: str | None = None,
    method: Literal["repaint", "adapter"] = "repaint",
    images: int | None = None,
    device: str = "cpu",
    batch_size: int | None = None,
) -> None:
    pipe, rows = load_model("demo", "fp32", device), []
    settings = EvaluationSettings(metrics=(), preservation="none", cache=out / "images", batch_size=batch_size)
    if part == "samplers":
        pipe.load_efa(axes or "gender-race", method=method)
        config = pipe.scheduler.config
        for title, (scheduler, options, sampling) in SAMPLERS.items():
            pipe.scheduler = scheduler.from_config(config, **options)
            own = replace(settings, images=images or 4, late_word_step=sampling.get("steps", 20) // 4, **sampling)
            rows.append(row(title, evaluate(pipe, out / title, own)))
    else:
        name, judged = read_axes(axes or "race")
        judge = load_perception(pipe, judged, PerceptionSettings(), pipe.device)
        pipe.load_efa(name, method="repaint", perception=erring(judge, 0.15))
        settings = replace(settings, images=images or 32, late_word_step=5)
        rows.append(row(name, evaluate(pipe, out / f"erring-{name}", settings)))
    print(markdown(["", "Word added", "Late word", method.title(), "Also changed", "Denoiser work"], rows))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
