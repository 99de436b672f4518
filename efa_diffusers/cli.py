"""The `efa` command. Each subcommand imports torch only once it runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from ._shared.errors import UserError
from ._shared.launcher import PushArguments, launch
from ._shared.settings import Amount, Count
from .evaluation.settings import EvaluationSettings
from .perception.settings import PerceptionSettings
from .pipelines.settings import MethodChoice, Precision
from .runs.auditing.settings import AuditSettings
from .runs.settings import SamplingSettings
from .training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class _WithModel:
    model: str
    """A Hub id, a folder, a single file, or "demo"."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU, and elsewhere the half precision that suits the model."""
    scheduler: str | None = None
    """ddim, euler, euler-a, dpm++-2m-karras, unipc, lcm, a diffusers class, or a scheduler_config.json."""
    lora: UseAppendAction[tuple[str, ...]] = ()
    """A LoRA's file, folder or Hub id, and its weight, as in style.safetensors:0.7. Repeat the flag for several."""

    @contextmanager
    def pipeline(self) -> Iterator[Any]:
        from ._shared.processes import join_processes
        from .pipelines.loading import load_model
        from .runs.customising import load_loras, set_scheduler
        from .runs.memory import out_of_memory_explained

        with out_of_memory_explained():
            pipe = load_model(self.model, self.precision, join_processes().device)
            if self.scheduler:
                set_scheduler(pipe, self.scheduler)
            if self.lora:
                load_loras(pipe, self.lora)
            yield pipe


def _conclude(results: dict[str, Any], out: Path) -> None:
    print(results["verdict"]["headline"])
    for finding in results["verdict"]["findings"]:
        print(finding["text"], *finding["examples"], sep="\n  ")
    print(f"Wrote {out / 'report.html'}.")


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Compare stock, word-added and EFA images on the built-in model."""

    out: Path = Path("demo-output")
    seed: int = 0
    overwrite: bool = False

    def run(self) -> None:
        from .demo import run_demo

        picture = run_demo(self.out, self.seed, overwrite=self.overwrite)
        print(f"Wrote {picture}. The model draws cartoons, and its race is skin tone only.")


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

        with self.pipeline() as pipe:
            train(pipe, axes, self, name=name, out=self.out, overwrite=self.overwrite)


@dataclass(frozen=True, kw_only=True)
class Generate(PerceptionSettings, SamplingSettings, _WithModel):
    """Make images whose people are balanced over the whole run, and check them. The same command resumes it."""

    prompt: Positional[str | None] = None
    prompts: Path | None = None
    """A text file with one prompt a line, or a table with a prompt column."""
    adapter: Annotated[str, arg(aliases=["--axes"])] = "gender-race"
    """Axes (gender, race, age, several joined by hyphens, or a .toml file), or an adapter's name, folder or Hub id."""
    method: MethodChoice = "auto"
    """auto uses a trained adapter if there is one, and repaints otherwise."""
    check: bool = True
    """Judge an adapter's images, and repaint its misses."""
    out: Path
    images: Count = 8
    """For each prompt."""
    steps: Count | None = None
    """Denoising steps. By default 30, or the model's own number if that is fewer."""
    attribute: str | None = None
    """A value for every image, or "draw" to draw even where the prompt would be left alone."""
    distribution: dict[str, float] = field(default_factory=dict)
    """Weights for the draws, as in: female 3 male 1."""
    scale: Amount = 1.0

    def run(self) -> None:
        from .runs.prompt_files import read_prompts

        if (self.prompt is None) == (self.prompts is None):
            raise UserError("Give either a prompt or --prompts FILE.")
        prompts = [prompt for prompt, _ in read_prompts(self.prompts)] if self.prompts else [str(self.prompt)]
        from .runs.generation import generate_run
        from .runs.manifest import MANIFEST

        efa = {"efa_attribute": self.attribute, "efa_distribution": self.distribution or None}
        efa |= {"efa_scale": self.scale, "efa_check": self.check}  # type: ignore[dict-item]
        with self.pipeline() as pipe:
            pipe.load_efa(self.adapter, method=self.method, perception=self)
            manifest = generate_run(pipe, prompts, self.out, self, images=self.images, steps=self.steps, **efa)
        steered, missed = ((manifest[name] != "").sum() for name in ("method", "missed"))
        checked = f", missed: {missed}" if self.check else ""
        print(f"Wrote {self.out / MANIFEST}. Images: {len(manifest)}, steered: {steered}{checked}.")


@dataclass(frozen=True, kw_only=True)
class Evaluate(EvaluationSettings, _WithModel):
    """Measure bias and preservation, and write results.json and report.html. The same command resumes it."""

    adapter: Positional[str]
    """Axes (gender, race, age, several joined by hyphens, or a .toml file), or an adapter's name, folder or Hub id."""
    method: MethodChoice = "auto"
    """auto measures a trained adapter if there is one, and repainting otherwise."""
    out: Path
    overwrite: bool = False

    def run(self) -> None:
        from ._shared.processes import join_processes
        from .evaluation.protocol import evaluate, report_outputs

        report_outputs(self.out, self, self.overwrite)
        with self.pipeline() as pipe:
            pipe.load_efa(self.adapter, method=self.method)
            results = evaluate(pipe, self.out, self, overwrite=self.overwrite)
        if not join_processes().is_main_process:
            return
        for name, figures in results["methods"].items():
            shown = [key for key in ("deviation_ratio", "hit_rate", "psnr_changed") if figures.get(key) is not None]
            print(f"{name}: " + ", ".join(f"{key.replace('_', ' ')} {figures[key]:.3f}" for key in shown))
        _conclude(results, self.out)


@dataclass(frozen=True, kw_only=True)
class Audit(AuditSettings):
    """Count who a folder of generated images shows, and write results.json and report.html. It resumes."""

    folder: Positional[Path]
    axes: str = "gender-race"
    """gender, race, age, several joined by hyphens, or a .toml file of your own."""
    out: Path
    overwrite: bool = False

    def run(self) -> None:
        from .attributes import read_axes

        axes = read_axes(self.axes)[1]
        from ._shared.processes import join_processes
        from .runs.auditing import audit

        results = audit(self.folder, axes, self.out, self, overwrite=self.overwrite)
        if not join_processes().is_main_process:
            return
        if unreadable := results["unreadable"]["count"]:
            print(
                f"{unreadable} files could not be read and are left out, such as {results['unreadable']['first'][0]}."
            )
        _conclude(results, self.out)


@dataclass(frozen=True, kw_only=True)
class Push(PushArguments):
    """Publish an adapter and its model card on the Hugging Face Hub."""

    overwrite: bool = False
    """Replace the repository's README even if somebody wrote it."""

    def run(self) -> None:
        from .adapters.adapter import EFAAdapter

        address = EFAAdapter.load(self.folder).push_to_hub(self.repo, private=not self.public, overwrite=self.overwrite)
        print(f"Published at {address}")


def main(arguments: Sequence[str] | None = None) -> None:
    commands = {"demo": Demo, "train": Train, "generate": Generate, "evaluate": Evaluate, "audit": Audit, "push": Push}
    launch("efa", "Entanglement-Free Attention for diffusers.", commands, arguments)
