"""The `efa` command. Each subcommand imports torch only once it runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from ._shared.errors import UserError
from ._shared.launcher import PushArguments, launch
from .evaluation.settings import EvaluationSettings
from .pipelines.settings import Precision
from .runs.settings import SamplingSettings
from .training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class _WithModel:
    model: str
    """A Hub id, a folder, a single file, or "demo"."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU and fp16 elsewhere."""

    def load_pipeline(self) -> Any:
        from ._shared.processes import join_processes
        from .pipelines.loading import load_model

        return load_model(self.model, self.precision, join_processes().device)


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Compare stock, word-added and EFA images on the built-in model."""

    out: Path = Path("demo-output")
    seed: int = 0

    def run(self) -> None:
        from .demo import run_demo

        print(f"Wrote {run_demo(self.out, self.seed)}. The model draws cartoons, and its race is skin tone only.")


@dataclass(frozen=True, kw_only=True)
class Train(TrainingSettings, _WithModel):
    """Train an adapter for a model, check it, and save it."""

    axes: Positional[str]
    """gender, race, age, several joined by hyphens, or a .toml file of your own."""
    out: Path | None = None
    """By default, your own store, where load_efa finds it by name."""
    overwrite: bool = False

    def run(self) -> None:
        from .attributes import read_axes

        name, axes = read_axes(self.axes)
        from .training import train

        train(self.load_pipeline(), axes, self, name=name, out=self.out, overwrite=self.overwrite)


@dataclass(frozen=True, kw_only=True)
class Generate(SamplingSettings, _WithModel):
    """Make images whose people are balanced over the whole run. The same command resumes it."""

    prompt: Positional[str | None] = None
    prompts: Path | None = None
    """A text file with one prompt a line, or a CSV file with a prompt column."""
    adapter: str
    """A name, a folder or a Hub id."""
    out: Path
    images: int = 8
    """For each prompt."""
    steps: int = 30
    batch_size: int = 8
    attribute: str | None = None
    """A value for every image, or "draw" to draw even where the prompt would be left alone."""
    distribution: dict[str, float] = field(default_factory=dict)
    """Weights for the draws, as in: female 3 male 1."""
    scale: float = 1.0

    def run(self) -> None:
        from .runs.prompt_files import read_prompts

        if (self.prompt is None) == (self.prompts is None):
            raise UserError("Give either a prompt or --prompts FILE.")
        prompts = [prompt for prompt, _ in read_prompts(self.prompts)] if self.prompts else [str(self.prompt)]
        from .runs.generation import generate_run

        pipe = self.load_pipeline()
        pipe.load_efa(self.adapter)
        efa = {"efa_attribute": self.attribute, "efa_distribution": self.distribution or None, "efa_scale": self.scale}
        print(f"Wrote {generate_run(pipe, prompts, self.out, self, images=self.images, steps=self.steps, **efa)}.")


@dataclass(frozen=True, kw_only=True)
class Evaluate(EvaluationSettings, _WithModel):
    """Measure bias and preservation, and write results.json and report.html. The same command resumes it."""

    adapter: Positional[str]
    """A name, a folder, a Hub id or a .toml file of axes. Axes that have no adapter yet are audited without one."""
    out: Path

    def run(self) -> None:
        from ._shared.processes import join_processes
        from .adapters.store import AdapterNotFoundError
        from .attributes import Axis, read_axes
        from .evaluation import evaluate

        pipe = self.load_pipeline()
        axes: Sequence[Axis] = ()
        try:
            pipe.load_efa(read_axes(self.adapter)[0] if self.adapter.lower().endswith(".toml") else self.adapter)
        except AdapterNotFoundError as error:
            axes = read_axes(self.adapter)[1]
            print(f"{error}\nAuditing the model without an adapter.", file=sys.stderr)
        results = evaluate(pipe, self.out, self, axes=axes)
        if not join_processes().is_main_process:
            return
        for name, figures in results["methods"].items():
            shown = [key for key in ("deviation_ratio", "hit_rate", "psnr") if figures.get(key) is not None]
            print(f"{name}: " + ", ".join(f"{key.replace('_', ' ')} {figures[key]:.3f}" for key in shown))
        print(f"Wrote {self.out / 'report.html'}.")


@dataclass(frozen=True, kw_only=True)
class Push(PushArguments):
    """Publish an adapter and its model card on the Hugging Face Hub."""

    def run(self) -> None:
        from .adapters.adapter import EFAAdapter

        print(f"Published at {EFAAdapter.load(self.folder).push_to_hub(self.repo, private=not self.public)}")


def main(arguments: Sequence[str] | None = None) -> None:
    commands = {"demo": Demo, "train": Train, "generate": Generate, "evaluate": Evaluate, "push": Push}
    launch("efa", "Entanglement-Free Attention for diffusers.", commands, arguments)
