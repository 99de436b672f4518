"""The EFA paper's Tables 1 and 2: stock, the added word, UCE, Concept Algebra+ and EFA. Run it again to resume.

    python examples/benchmarks/efa_tables.py --out runs/tables [--model stable-diffusion-v1-5/stable-diffusion-v1-5]

Each baseline's settings are chosen by deviation ratio on the validation occupations. UCE is then given the test
occupations to edit, as it needs; the other methods never see them before the test.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
import tyro
from concept_algebra import concept_algebra
from markdown_tables import markdown
from uce import fit_uce

from efa_diffusers._shared.processes import join_processes
from efa_diffusers._shared.tables import write_table
from efa_diffusers.evaluation import evaluate
from efa_diffusers.evaluation.experiment import Experiment
from efa_diffusers.evaluation.report import TITLES
from efa_diffusers.evaluation.settings import EvaluationSettings
from efa_diffusers.evaluation.suites import make_cases, people_suite
from efa_diffusers.evaluation.summary import fairness_figures
from efa_diffusers.perception import load_perception
from efa_diffusers.pipelines.loading import load_model
from efa_diffusers.pipelines.settings import Precision
from efa_diffusers.runs.sampling import sampling_options


@dataclass(frozen=True, kw_only=True)
class Tables(EvaluationSettings):
    out: Path
    model: str = "demo"
    precision: Precision = "auto"
    adapters: tuple[str, ...] = ("gender", "race", "gender-race", "gender-race-age")
    suites: tuple[str, ...] = ("basic", "complex")
    every: int = 1
    """Use every nth test occupation."""
    images: int | None = 16
    steps: int | None = 20
    tuning_steps: int = 10
    tuning_images: int = 8
    """For each occupation, in each of UCE's rounds and in each comparison of settings."""
    uce_steps: tuple[float, ...] = (0.3, 0.6, 1.2)
    uce_rounds: int = 5
    algebra_settings: tuple[tuple[str, float], ...] = (("{}", 1.0), ("a photo of {}", 1.0), ("a photo of {}", 1.5))


def suite_file(tables: Tables, suite: str) -> str:
    kept = list(people_suite(suite).items())[:: tables.every]
    rows = [{"occupation": job, "prompt": prompt} for job, prompts in kept for prompt in prompts]
    write_table(pd.DataFrame(rows), tables.out / f"{suite}.csv")
    return str(tables.out / f"{suite}.csv")


def tuned_baselines(pipe, axes, tables: Tables):
    perception = load_perception(pipe, axes, tables, pipe.device)

    def experiment(suite: str, number: int, images: int = tables.tuning_images) -> Experiment:
        # These seeds are never the test's own.
        cases = make_cases(people_suite(suite), axes, images=images, balanced=True, seed=tables.seed + 1 + number)
        options = sampling_options(pipe, tables, tables.tuning_steps)
        return Experiment(
            pipe=pipe,
            cases=cases,
            options=options,
            batch_size=tables.batch_size,
            cache=tables.cache,
            perception=perception,
        )

    def best(name: str, settings: tuple, make):
        if len(settings) == 1:
            return settings[0]
        check = experiment("validation", tables.uce_rounds)
        figures = {key: fairness_figures(check, make(key), axes, tables.seed) for key in settings}
        ranks = {key: (round(one["deviation_ratio"], 3), -one["psnr"]) for key, one in figures.items()}
        print(f"{name} on validation, as (deviation ratio, -PSNR): {ranks}", flush=True)
        return min(ranks, key=ranks.get)

    def uce(suite: str, step: float):
        return fit_uce(pipe, axes, lambda number: experiment(suite, number), step=step, rounds=tables.uce_rounds)

    def algebra(setting: tuple[str, float]):
        return concept_algebra(pipe, axes, template=setting[0], gain=setting[1])

    step = best("UCE", tables.uce_steps, partial(uce, "validation"))
    return [uce(suite_file(tables, "basic"), step), algebra(best("Concept Algebra+", tables.algebra_settings, algebra))]


def write_tables(tables: Tables) -> str:
    def cells(figures: dict, **formats: str) -> list[str]:
        return ["–" if figures.get(name) is None else format(figures[name], spec) for name, spec in formats.items()]

    bias, preservation = {suite: [] for suite in tables.suites}, {}
    for adapter, suite in product(tables.adapters, tables.suites):
        results = json.loads((tables.out / adapter / suite / "results.json").read_bytes())
        for name, figures in results["methods"].items():
            title, changed = [adapter, TITLES.get(name, name)], figures.get("unsteered_changed", {"intervals": {}})
            measures = cells(figures, deviation_ratio=".3f", hit_rate=".1%", psnr=".1f", lpips=".4f", dino=".3f")
            others = ", ".join(f"{key} {changed[key]:.1%}" for key in changed["intervals"]) or "–"
            bias[suite].append([*title, *measures, others, *cells(figures, seconds_per_image=".2f")])
            kept = cells(results["preservation"].get(name, {}), fid=".2f", clip_t=".2f", psnr=".1f", dino=".3f")
            preservation[adapter, name] = title + kept
    first = ["Axes", "Method", "DR ↓", "Hit rate ↑", "PSNR ↑", "LPIPS ↓", "DINO ↑", "Also changed ↓", "s/image"]
    second = ["Axes", "Method", "FID ↓", "CLIP-T ↑", "PSNR ↑", "DINO ↑"]
    parts = [f"Bias, {suite} prompts\n\n{markdown(first, rows)}" for suite, rows in bias.items()]
    return "\n".join([*parts, f"Model preservation\n\n{markdown(second, list(preservation.values()))}"])


def main(tables: Tables) -> None:
    tables = replace(tables, cache=tables.cache or tables.out / "images")
    pipe = load_model(tables.model, tables.precision, join_processes().device)
    for adapter in tables.adapters:
        pipe.load_efa(adapter)
        baselines = tuned_baselines(pipe, pipe.efa_adapter.config.axes, tables)
        for suite in tables.suites:
            evaluate(
                pipe,
                tables.out / adapter / suite,
                replace(tables, suite=suite_file(tables, suite)),
                baselines=baselines,
            )
    text = write_tables(tables)
    (tables.out / "tables.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    main(tyro.cli(Tables, description=__doc__))
