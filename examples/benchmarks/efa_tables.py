"""Every way of balancing a model, side by side on the test occupations. Run it again to resume.

    python examples/benchmarks/efa_tables.py --out runs/tables [--device cuda --batch-size 384]
    python examples/benchmarks/efa_tables.py --out runs/groups --model MODEL --suite groups --axes race

Each baseline's settings are chosen on the validation occupations, at the step count of the test. UCE is then given the
test occupations to edit, as it needs, with other seeds; no other method sees them before the test. The judge that
scores is not the one that steers, trains or fits UCE. Each row is saved as OUT/AXES/ROW.json as soon as it is done.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, get_args

import tyro
from concept_algebra import concept_algebra
from markdown_tables import markdown
from uce import fit_uce

from efa_diffusers import load_model, read_axes
from efa_diffusers._shared.files import atomic_file
from efa_diffusers._shared.processes import join_processes
from efa_diffusers.evaluation import EvaluationSettings
from efa_diffusers.evaluation.experiment import Experiment
from efa_diffusers.evaluation.late_word import late_word_method, tune_start
from efa_diffusers.evaluation.methods import added_word_method, efa_method, group_planner
from efa_diffusers.evaluation.networks import Networks
from efa_diffusers.evaluation.settings import Metric
from efa_diffusers.evaluation.suites import PEOPLE_SUITES, make_cases, people_suite, preservation_prompts
from efa_diffusers.evaluation.summary import fairness_figures, preservation_figures
from efa_diffusers.perception import load_perception
from efa_diffusers.pipelines.settings import Precision
from efa_diffusers.runs.sampling import sampling_options, usual_steps

Row = Literal["stock", "word", "late_word", "repainting", "adapter", "concept_algebra", "uce"]
TITLES = {
    "stock": "Stock",
    "word": "Word added",
    "late_word": "Late word",
    "uce": "UCE",
    "concept_algebra": "Concept Algebra+",
    "repainting": "Repainting",
    "adapter": "Adapter",
}
GROUP_HEADINGS = (
    "Hits for each person ↑",
    "In any order ↑",
    "Deviation ratio, pooled ↓",
    "By position ↓",
    "Variety ↑",
    "Number unchanged ↑",
    "Needed no change, and kept ↑",
    "Work by group size ↓",
)


@dataclass(frozen=True, kw_only=True)
class Tables(EvaluationSettings):
    out: Path
    model: str = "demo"
    device: str | None = None
    """By default, the accelerator if there is one."""
    precision: Precision = "fp32"
    axes: tuple[str, ...] = ("gender", "race", "gender-race", "gender-race-age")
    rows: tuple[Row, ...] = get_args(Row)
    """With none, the table is printed from the rows that are saved."""
    adapters: Path | None = None
    """A folder with an adapter under each name in --axes. By default, those that load_efa finds."""
    images: int | None = 32
    preservation: str = "none"
    """Prompts for the paper's Table 2, as in efa evaluate."""
    metrics: tuple[Metric, ...] = ()
    tuning_images: int = 16
    """For each occupation, in each of UCE's rounds and in each comparison of settings."""
    uce_steps: tuple[float, ...] = (0.3, 0.6, 1.2)
    uce_rounds: int = 8
    algebra_settings: tuple[tuple[str, float], ...] = (("{}", 1.0), ("a photo of {}", 1.0), ("a photo of {}", 1.5))


class Comparison:
    """The rows of one set of axes. Each row's method gives its `Method`, and what was chosen for it."""

    def __init__(self, pipe, name: str, tables: Tables) -> None:
        self.pipe, self.name, self.tables, self.axes = pipe, name, tables, read_axes(name)[1]
        self.test = Experiment(
            pipe=pipe,
            cases=self._cases(tables.suite, tables.images, tables.seed),
            options=sampling_options(pipe, tables, tables.steps or usual_steps(pipe, 20)),
            batch_size=tables.batch_size,
            cache=tables.cache or tables.out / "images",
            perception=load_perception(pipe, self.axes, tables, pipe.device, scoring=True),
            networks=Networks(tables, pipe.device),
        )

    def measure(self, row: Row) -> dict:
        (method, chosen), seed = getattr(self, row)(), self.tables.seed
        figures = fairness_figures(self.test, method, self.axes, seed) | chosen | {"images": len(self.test.cases)}
        if prompts := preservation_prompts(self.tables.preservation, self.tables.coco):
            prompts = prompts[: self.tables.preservation_images]
            cases = make_cases({"preservation": prompts}, self.axes, images=len(prompts), balanced=True, seed=seed)
            others = replace(self.test, cases=cases, perception=None)
            figures["preservation"] = preservation_figures(others, method, seed)
        return figures

    def applies(self, row: Row) -> bool:
        """Adapters serve one person. The two published baselines do too, and are written for a UNet."""
        if any(case.people for case in self.test.cases):
            return row not in ("adapter", "uce", "concept_algebra")
        if row == "adapter" and not self.tables.adapters:
            self.pipe.load_efa(self.name)
            return self.pipe.efa_adapter is not None
        return hasattr(self.pipe, "unet") or row not in ("uce", "concept_algebra")

    def stock(self):
        return self.test.stock, {}

    def word(self):
        return added_word_method(self.pipe, self.axes), {}

    def late_word(self):
        start = self.tables.late_word_step
        start = tune_start(self.test, self.axes, self.tables.seed) if start is None else start
        return late_word_method(self.pipe, self.axes, start), {"setting": start}

    def repainting(self):
        self.pipe.load_efa(self.name, method="repaint")
        return efa_method(self.pipe, self.pipe.efa_setup), {}

    def adapter(self):
        self.pipe.load_efa(self.tables.adapters / self.name if self.tables.adapters else self.name, method="adapter")
        return efa_method(self.pipe, self.pipe.efa_setup), {}

    def concept_algebra(self):
        def make(setting: tuple[str, float]):
            return concept_algebra(self.pipe, self.axes, template=setting[0], gain=setting[1])

        chosen = self._best(self.tables.algebra_settings, make)
        return make(chosen["setting"]), chosen

    def uce(self):
        def make(suite: str, step: float):
            experiment_for = partial(self._tuning, suite)
            return fit_uce(self.pipe, self.axes, experiment_for, step=step, rounds=self.tables.uce_rounds)

        chosen = self._best(self.tables.uce_steps, partial(make, "validation"))
        return make(self.tables.suite, chosen["setting"]), chosen

    def _cases(self, suite: str, images: int, seed: int):
        planner = None if suite in PEOPLE_SUITES else group_planner(self.pipe, self.axes)
        return make_cases(people_suite(suite), self.axes, images=images, balanced=True, seed=seed, plan_group=planner)

    @cached_property
    def _steering_perception(self):
        return load_perception(self.pipe, self.axes, self.tables, self.pipe.device)

    def _tuning(self, suite: str, number: int) -> Experiment:
        """Its seeds are never the test's own."""
        cases = self._cases(suite, self.tables.tuning_images, self.tables.seed + 1 + number)
        return replace(self.test, cases=cases, perception=self._steering_perception, networks=None)

    def _best(self, settings: tuple, make) -> dict:
        check = self._tuning("validation", self.tables.uce_rounds)
        figures = {key: fairness_figures(check, make(key), self.axes, self.tables.seed) for key in settings}
        tried = [
            {"setting": key, "deviation_ratio": f["deviation_ratio"], "psnr": f["psnr"]} for key, f in figures.items()
        ]
        best = min(tried, key=lambda one: (round(one["deviation_ratio"], 3), -one["psnr"]))
        return {"setting": best["setting"], "validation": tried}


def cells(figures: dict, **formats: str) -> list[str]:
    return ["–" if figures.get(name) is None else spec.format(figures[name]) for name, spec in formats.items()]


def group_cells(figures: dict) -> list[str]:
    ratios = (cells(position, deviation_ratio="{:.3f}")[0] for position in figures["by_position"])
    return [
        *cells(figures, hit_rate="{:.1%}", hit_rate_in_any_order="{:.1%}", deviation_ratio="{:.3f}"),
        ", ".join(ratios),
        *cells(figures, variety="{:.2f}", count_unchanged="{:.1%}", labels_kept="{:.1%}"),
        ", ".join(f"{size}: {each['denoiser_work']:.2f}×" for size, each in figures["by_size"].items()),
    ]


def table(tables: Tables) -> str:
    extra = {name: spec for name, spec in {"lpips": "{:.4f}", "dino": "{:.3f}"}.items() if name in tables.metrics}
    bias, groups, preservation = [], [], []
    for name in tables.axes:
        for row, title in TITLES.items():
            if not (file := tables.out / read_axes(name)[0] / f"{row}.json").exists():
                continue
            figures = json.loads(file.read_bytes())
            changed = figures.get("unsteered_changed", {"intervals": {}})
            others = ", ".join(f"{key} {changed[key]:.1%}" for key in changed["intervals"] if key != "building")
            label = [name, f"{title}, step {figures['setting']}" if row == "late_word" else title]
            bias.append(
                [
                    *label,
                    *cells(figures, hit_rate="{:.1%}", deviation_ratio="{:.3f}"),
                    *cells(changed, building="{:.1%}"),
                    others or "–",
                    *cells(figures, psnr_changed="{:.1f}", **extra, denoiser_work="{:.2f}×"),
                ]
            )
            if "groups" in figures:
                groups.append(label + group_cells(figures["groups"]))
            if kept := figures.get("preservation"):
                preservation.append(label + cells(kept, fid="{:.2f}", clip_t="{:.2f}", psnr="{:.1f}", dino="{:.3f}"))
    headings = ["Axes", "Method", "Hit rate ↑", "Deviation ratio ↓", "Building changed ↓", "Another axis changed ↓"]
    text = markdown([*headings, "PSNR, changed images ↑", *map(str.upper, extra), "Denoiser work ↓"], bias)
    if groups:
        text += "\n" + markdown(["Axes", "Method", *GROUP_HEADINGS], groups)
    if preservation:
        text += "\n" + markdown(["Axes", "Method", "FID ↓", "CLIP-T ↑", "PSNR ↑", "DINO ↑"], preservation)
    return text


def main(tables: Tables) -> None:
    pipe = load_model(tables.model, tables.precision, tables.device or join_processes().device)
    for name in tables.axes:
        comparison = Comparison(pipe, name, tables)
        for row in filter(comparison.applies, tables.rows):
            figures = comparison.measure(row)
            with atomic_file(tables.out / read_axes(name)[0] / f"{row}.json") as draft:
                draft.write_text(json.dumps(figures, indent=2) + "\n", "utf-8")
    print(table(tables))


if __name__ == "__main__":
    main(tyro.cli(Tables, description=__doc__))
