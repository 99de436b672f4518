"""One evaluation, from prompts to report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._shared.errors import UserError
from .._shared.hub import public_name
from .._shared.outputs import Outputs
from .._shared.processes import join_processes
from .._shared.report import REPORT_FILES
from ..attributes import Axis, all_choices
from ..intent import excluded_values
from ..perception import Perception, load_perception
from ..pipelines.classes import make_fair
from ..runs.judge_error import judge_error
from ..runs.sampling import sampling_options, usual_steps
from ..runs.settings import MAX_IMAGES
from .experiment import Experiment
from .late_word import late_word_method, tune_start
from .methods import Method, added_word_method, efa_method, group_planner
from .networks import Networks
from .report import write_evaluation
from .settings import EvaluationSettings
from .suites import GROUP_SUITES, PEOPLE_SUITES, Suite, make_cases, people_suite, preservation_prompts
from .summary import fairness_figures, preservation_figures
from .verdict import verdict_on


def evaluate(
    pipe: Any,
    out: str | os.PathLike[str],
    settings: EvaluationSettings | None = None,
    *,
    axes: Sequence[Axis] = (),
    baselines: Sequence[Method] = (),
    perception: Perception | None = None,
    call_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure the stock model, the added word, the late word, any baselines, and whatever `load_efa` has loaded.

    Args:
        pipe: Any supported pipeline, fair or stock.
        out: The folder for results.json and report.html.
        settings: The suite, its size, and the judge that scores.
        axes: What to audit on a pipeline with nothing loaded.
        baselines: Further methods to compare.
        perception: A judge and a segmenter to score with, in place of those that `settings` names.
        call_options: Keywords for every pipeline call, such as a ControlNet's `image`.
        overwrite: Replace those two files even if an evaluation did not write them, or they were edited.
    """
    pipe, settings = make_fair(pipe), settings or EvaluationSettings()
    outputs = report_outputs(out, settings, overwrite)
    setup, device, seed = pipe.efa_setup, pipe._execution_device, settings.seed
    if not (axes := setup.axes if setup else axes):
        raise UserError("Call load_efa first, or name the axes to audit.")
    if excluded := {value for each in excluded_values(settings.negative_prompt or "", axes).values() for value in each}:
        raise UserError(f"The negative prompt excludes {', '.join(sorted(excluded))}, so no method can be balanced.")
    images = settings.images or (160 if settings.full else max(8, len(all_choices(axes))))
    draws = settings.draws or ("random" if settings.full else "balanced")
    suite, skipped = _steerable(pipe, settings.suite, axes)
    if len(suite) * images > MAX_IMAGES:
        raise UserError(f"An evaluation can have at most {MAX_IMAGES:,} images for each method.")
    other_prompts = preservation_prompts(settings.preservation, settings.coco)
    other_prompts = other_prompts[: settings.preservation_images or (None if settings.full else 32)]

    perception = perception or load_perception(pipe, axes, settings, device, scoring=True)
    planner = None if settings.suite in PEOPLE_SUITES else group_planner(pipe, axes)
    cases = make_cases(suite, axes, images=images, balanced=draws == "balanced", seed=seed, plan_group=planner)
    groups = any(case.people for case in cases)
    steering = setup.perception_for(pipe) if setup and (groups or not setup.adapter) else None
    errors = judge_error(perception.judge, settings.labelled, axes) if settings.labelled else None
    networks = Networks(settings, device)
    sampling = sampling_options(pipe, settings, settings.steps or usual_steps(pipe, 50 if settings.full else 20))
    people = Experiment(
        pipe=pipe,
        cases=cases,
        options={**sampling, **(call_options or {})},
        batch_size=settings.batch_size,
        cache=settings.cache or Path(out, "images"),
        perception=perception,
        networks=networks,
    )
    other_cases = make_cases({"preservation": other_prompts}, axes, images=len(other_prompts), balanced=True, seed=seed)
    others = replace(people, cases=other_cases, perception=None)
    late = tune_start(people, axes, seed) if settings.late_word_step is None else settings.late_word_step
    methods = [added_word_method(pipe, axes), late_word_method(pipe, axes, late), *baselines]
    methods += [efa_method(pipe, setup, groups=groups)] if setup else []
    results = {
        "model": Path(pipe.name_or_path or "unnamed").name,
        "method": setup and setup.method,
        "adapter": pipe.efa_adapter and pipe.efa_adapter.config.name,
        "scored_by_steering_judge": bool(steering and steering.judge_name == perception.judge_name),
        "axes": {axis.name: list(axis.values) for axis in axes},
        "protocol": {
            "suite": Path(settings.suite).name,
            "images_per_occupation": images,
            "draws": draws,
            "seed": seed,
            **sampling,
            "scheduler": type(pipe.scheduler).__name__,
            "late_word_step": late,
            "steering_judge": steering and steering.judge_name,
            "judge": perception.judge_name,
            "segmenter": perception.segmenter_name,
            "dino_model": public_name(settings.dino_model),
            "clip_model": public_name(settings.clip_model),
            "preservation_suite": Path(settings.preservation).name,
            "preservation_images": len(other_cases),
        },
        "images": len(people.cases),
        "left_out_without_person": int(
            (~people.measure(people.stock)[["people", "blocked"]].map(bool).any(axis=1)).sum()
        ),
        "skipped_prompts": skipped,
        "methods": {m.name: fairness_figures(people, m, axes, seed) for m in (people.stock, *methods)},
        "preservation": {
            m.name: preservation_figures(others, m, seed) for m in (others.stock, *methods) if other_cases
        },
        "judge_error": errors,
        "not_measured": networks.not_measured,
    }
    results = {"verdict": verdict_on(results), **results}
    if join_processes().is_main_process:
        with outputs.files() as draft:
            write_evaluation(draft, results, people, [people.stock, *methods])
    return results


def report_outputs(out: str | os.PathLike[str], settings: EvaluationSettings, overwrite: bool) -> Outputs:
    inputs = [settings.suite, settings.preservation, settings.labelled]
    return Outputs(out, "efa evaluate", REPORT_FILES, inputs=inputs, overwrite=overwrite)


def _steerable(pipe: Any, name: str, axes: Sequence[Axis]) -> tuple[Suite, dict[str, str]]:
    """A user's suite loses the prompts that EFA would leave alone: they cannot be balanced, and should not be."""
    suite, skipped = people_suite(name), {}
    if name in PEOPLE_SUITES | GROUP_SUITES:
        return suite, {}
    plan = group_planner(pipe, axes, None)
    for prompt in (prompt for prompts in suite.values() for prompt in prompts):
        intent = pipe.efa_reader(prompt, axes)
        if intent.leave_alone and not intent.group:
            skipped[prompt] = intent.leave_alone
        elif intent.stated:
            skipped[prompt] = f"the prompt states {', '.join(intent.stated)}"
        elif intent.group and len(next(iter(plan(prompt, 0, None)), {})) < len(axes):
            skipped[prompt] = "not every axis is drawn for this group"
    kept = {group: [prompt for prompt in prompts if prompt not in skipped] for group, prompts in suite.items()}
    if not any(kept.values()):
        prompt, why = next(iter(skipped.items()))
        raise UserError(f'No prompt in {name} leaves the axes open. For example, "{prompt}": {why}.')
    return {group: prompts for group, prompts in kept.items() if prompts}, skipped
