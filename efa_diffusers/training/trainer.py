"""Trains an adapter in rounds, tunes it on validation images, and saves the best one."""

import copy
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from diffusers import DDIMScheduler

from .._shared.errors import UserError
from .._shared.files import refuse_to_replace
from .._shared.loop import Schedule, derive_seed, fit
from ..adapter import CONFIG_FILE, EFAAdapter
from ..attributes import Axis
from ..caching import key_of, pipeline_key
from ..families import make_fair
from ..host import plain_unet
from ..models import sampling_options
from ..perception import Perception, load_perception
from ..processor import install
from ..settings import TrainingSettings
from ..store import store_folder
from .denoiser import Denoiser
from .distill import Distillation
from .paper import PaperRecipe, paper_axes
from .recipe import ROUNDS, Recipe, Workshop
from .validation import Validator, Verdict

_STRENGTH_STEPS = (0.5, 1.0)
"""Offsets to the attribute's logits, tried on an adapter that steers too little."""


def train(
    pipe: Any,
    axes: Sequence[Axis],
    settings: TrainingSettings | None = None,
    *,
    name: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    perception: Perception | None = None,
) -> EFAAdapter:
    """Train an adapter and save it in `out`, or else where `pipe.load_efa(name)` finds it.

    The same call resumes an interrupted run. An adapter that does not steer is not saved: that raises `UserError`.
    """
    settings, pipe = settings or TrainingSettings(), make_fair(pipe)
    pipe.unload_efa()
    pipe.scheduler = DDIMScheduler.from_config(pipe.scheduler.config, clip_sample=False)  # sound at few steps
    pipe.set_progress_bar_config(disable=True)
    axes = paper_axes(axes) if settings.recipe == "paper" else axes
    torch.manual_seed(settings.seed)
    adapter = EFAAdapter.for_pipeline(pipe, axes, name=name, blocks=settings.blocks).to(pipe._execution_device)
    out = Path(out or store_folder(pipe, adapter.config.name)).resolve()
    for file in (CONFIG_FILE, "README.md"):
        refuse_to_replace(out / file, overwrite=overwrite)

    accelerator = Accelerator(
        mixed_precision="fp16" if pipe.unet.dtype == torch.float16 else None,  # only fp16 needs loss scaling
        log_with="tensorboard" if settings.tensorboard else None,
        project_dir=settings.tensorboard,
    )
    accelerator.init_trackers(adapter.config.name)
    perception = perception or load_perception(pipe, axes, settings, pipe._execution_device)
    # A run may resume with more or less logging and memory, and with nothing else changed.
    decisive = {field.name for field in fields(TrainingSettings)} - {"tensorboard", "gradient_checkpointing"}
    run = {name: value for name, value in asdict(settings).items() if name in decisive}
    key = key_of(run, adapter.config.model_dump(), pipeline_key(pipe), perception.judge_name, accelerator.num_processes)
    workshop = Workshop(
        denoiser=Denoiser(pipe, sampling_options(pipe, settings, 1)),
        adapter=adapter,
        perception=perception,
        settings=settings,
        accelerator=accelerator,
        folder=out.with_name(f"{out.name}.work-{key}"),
    )
    with _frozen(pipe, settings), _counting_passes(workshop):
        best = _train_and_tune(workshop)
    best.config = best.config.model_copy(
        update={"recipe": best.config.recipe | {"unet_passes": _passes_made(workshop)}}
    )
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        best.save(out, overwrite=overwrite)
        shutil.rmtree(workshop.folder)
    accelerator.print(f"Saved in {out} after {best.config.recipe['unet_passes']:,} UNet passes.")
    for tracker in accelerator.trackers:
        tracker.finish()
    return best


def _train_and_tune(workshop: Workshop) -> EFAAdapter:
    settings, accelerator = workshop.settings, workshop.accelerator
    recipe: Recipe = PaperRecipe(workshop) if settings.recipe == "paper" else Distillation(workshop)
    validator = Validator(workshop)
    most_passes = recipe.expected_passes() + validator.passes_a_check * (2 + ROUNDS + len(_STRENGTH_STEPS))
    accelerator.print(
        f"Expected cost: at most {most_passes:,} single-image UNet passes. Work is kept in {workshop.folder}."
    )
    validator.require_a_teacher()
    tried: list[tuple[Verdict, EFAAdapter]] = []

    def check(adapter: EFAAdapter, **tuning: Any) -> Verdict:
        verdict = validator.check(adapter)
        validation = verdict.figures | {
            "judge": workshop.perception.judge_name,
            "segmenter": workshop.perception.segmenter_name,
        }
        adapter.config = adapter.config.model_copy(
            update={"recipe": adapter.config.recipe | tuning, "validation": validation}
        )
        accelerator.print(
            ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in (tuning | verdict.figures).items())
        )
        accelerator.log({f"validation/{name}": value or 0 for name, value in verdict.figures.items()}, step=len(tried))
        tried.append((verdict, adapter))
        return verdict

    regularisation = settings.regularisation
    for number in range(ROUNDS):
        _train_round(workshop, recipe, number, regularisation)
        snapshot = copy.deepcopy(workshop.adapter).requires_grad_(False)
        verdict = check(snapshot, round=number + 1, regularisation=round(regularisation, 4))
        regularisation *= 1.1 if verdict.good else 0.7 if verdict.usable else 0.4

    verdict, trained = max(tried, key=lambda item: item[0].rank)
    for offset in _STRENGTH_STEPS:
        if not verdict.good:
            verdict = check(_strengthened(trained, offset), logit_offset=offset)

    verdict, best = max(tried, key=lambda item: item[0].rank)
    if not verdict.usable:
        raise UserError(
            f"The adapter does not steer, and was not saved: the value shows in {verdict.figures['hit_rate']:.0%} "
            f"of validation images, against {verdict.figures['added_word_hit_rate']:.0%} with the word in the prompt. "
            f"Try more --steps, a lower --regularisation, or more --blocks. The images are in {workshop.folder}."
        )
    made: dict[str, Any] = {
        "name": settings.recipe,
        "seed": settings.seed,
        "steps": recipe.steps,
        "batch_size": settings.batch_size,
    }
    made |= {"learning_rate": settings.learning_rate, "guidance_scale": workshop.denoiser.guidance, **recipe.describe()}
    best.config = best.config.model_copy(update={"recipe": made | best.config.recipe})
    best.sample_sheet = validator.sheet(best)
    return best


def _train_round(workshop: Workshop, recipe: Recipe, number: int, regularisation: float) -> None:
    settings, adapter = workshop.settings, workshop.adapter
    steps = max(1, recipe.steps // ROUNDS)
    schedule = Schedule(steps=steps, warmup_steps=min(20, steps // 10), seed=derive_seed(settings.seed, number))
    optimizer = torch.optim.AdamW(adapter.parameters(), settings.learning_rate * 0.7**number, betas=(0.9, 0.98))
    with install(workshop.denoiser.pipe.unet, adapter.train()) as switch:
        recipe.gather(number, switch)
        fit(
            adapter,
            optimizer,
            lambda _: recipe.loss(switch, regularisation),
            schedule,
            accelerator=workshop.accelerator,
            checkpoint=workshop.folder / f"round-{number + 1}.safetensors",
            description=f"training {number + 1} of {ROUNDS}",
        )
    adapter.eval()


def _strengthened(adapter: EFAAdapter, offset: float) -> EFAAdapter:
    stronger = copy.deepcopy(adapter)
    for predictor in stronger.predictors:
        predictor.get_parameter("bias").add_(offset)
    return stronger


@contextmanager
def _frozen(pipe: Any, settings: TrainingSettings) -> Iterator[None]:
    """The UNet ready for training an adapter, and afterwards as the caller had it."""
    unet = plain_unet(pipe.unet)
    trainable = [parameter for parameter in unet.parameters() if parameter.requires_grad]
    switch_on = settings.gradient_checkpointing and not unet.is_gradient_checkpointing
    unet.requires_grad_(False)
    if switch_on:
        unet.enable_gradient_checkpointing()
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
        if switch_on:
            unet.disable_gradient_checkpointing()


@contextmanager
def _counting_passes(workshop: Workshop) -> Iterator[None]:
    """Logs the rows of every UNet call to a file, so that the count covers all processes and survives a kill."""
    workshop.folder.mkdir(parents=True, exist_ok=True)
    with (workshop.folder / f"passes-{workshop.accelerator.process_index}.log").open("a", buffering=1) as log:
        count = partial(print, file=log)
        with workshop.denoiser.pipe.unet.register_forward_pre_hook(lambda _, inputs: count(len(inputs[0]))):
            yield
    workshop.accelerator.wait_for_everyone()


def _passes_made(workshop: Workshop) -> int:
    return sum(int(rows) for log in workshop.folder.glob("passes-*.log") for rows in log.read_text().split())
