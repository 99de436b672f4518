"""`train`: sets a run up, counts its cost, and saves its adapter."""

import inspect
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import is_tensorboard_available

from .._shared.errors import UserError
from .._shared.keys import key_of
from .._shared.processes import new_accelerator
from ..adapters.adapter import EFAAdapter, adapter_outputs
from ..adapters.store import store_folder
from ..attributes import Axis
from ..evaluation.methods import quiet_twin
from ..hosts import host_of
from ..perception import Perception, load_perception
from ..runs.caching import pipeline_key
from ..runs.memory import out_of_memory_explained
from .paper import paper_axes, require_the_papers_schedule
from .recipe import TrainingJob
from .rounds import train_and_tune
from .settings import TrainingSettings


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

    Args:
        pipe: A text-to-image pipeline. Its weights are not changed.
        axes: The axes to steer, as `read_axes` gives them.
        settings: The recipe and its options, which are the flags of `efa train`.
        name: The adapter's name. By default, the axes' names joined by hyphens.
        out: The folder to save it in.
        overwrite: Replace an adapter that is there.
        perception: The judge and the segmenter, in place of those that `settings` names.
    """
    settings, pipe = settings or TrainingSettings(), quiet_twin(pipe, None)
    _require_text_to_image(pipe)
    if settings.recipe == "paper":
        require_the_papers_schedule(pipe.scheduler)
    axes = paper_axes(axes) if settings.recipe == "paper" else axes
    torch.manual_seed(settings.seed)
    adapter = EFAAdapter.for_pipeline(pipe, axes, name=name, blocks=settings.blocks).to(pipe._execution_device)
    out = Path(out or store_folder(pipe, adapter.config.name)).resolve()
    adapter_outputs(out, overwrite=overwrite)

    if settings.tensorboard and not is_tensorboard_available():  # accelerate would go on, and log nothing
        raise UserError("--tensorboard needs the tensorboard package: pip install tensorboard")
    accelerator = new_accelerator(
        log_with="tensorboard" if settings.tensorboard else None,
        project_dir=settings.tensorboard,
    )
    accelerator.init_trackers(adapter.config.name)
    perception = perception or load_perception(pipe, axes, settings, pipe._execution_device)
    # A run may resume with more or less logging, memory and strictness, and with nothing else changed.
    decisive = {field.name for field in fields(TrainingSettings)} - {
        "tensorboard",
        "batch_size",
        "gradient_checkpointing",
        "save_failed",
    }
    run = {name: value for name, value in asdict(settings).items() if name in decisive}
    key = key_of(run, adapter.config.model_dump(), pipeline_key(pipe), perception.key, accelerator.num_processes)
    job = TrainingJob(
        pipe=pipe,
        adapter=adapter,
        perception=perception,
        settings=settings,
        accelerator=accelerator,
        folder=out.with_name(f"{out.name}.work-{key}"),
    )
    with out_of_memory_explained(), _frozen(pipe, settings), _counting_passes(job):
        best = train_and_tune(job)
    best.amend(recipe=best.config.recipe | {"denoiser_passes": _passes_made(job)})
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        best.save(out, overwrite=overwrite)
        shutil.rmtree(job.folder)
    accelerator.wait_for_everyone()  # any of them may load it next
    accelerator.print(f"Saved in {out} after {best.config.recipe['denoiser_passes']:,} denoiser passes.")
    for tracker in accelerator.trackers:
        tracker.finish()
    return best


def _require_text_to_image(pipe: Any) -> None:
    config, name = host_of(pipe).plain_denoiser.config, pipe.stock_class.__name__
    if pipe.config.get("requires_aesthetics_score") or pipe.text_encoder is None:
        raise UserError(
            "This is a refiner, or a model without its first text encoder, and cannot draw a person from noise. "
            "Train on the base model."
        )
    inpaints = config.get("out_channels") == 4 and config["in_channels"] > 4
    if inpaints or {"image", "control_image"} & inspect.signature(pipe.stock_class.__call__).parameters.keys():
        raise UserError(
            f"Training needs a text-to-image model and pipeline, and this {name} works from an image. "
            "Train with FairDiffusionPipeline on the plain model: the adapter also loads into its other pipelines."
        )


@contextmanager
def _frozen(pipe: Any, settings: TrainingSettings) -> Iterator[None]:
    """The denoiser ready for training an adapter, and afterwards as the caller had it."""
    denoiser = host_of(pipe).plain_denoiser
    trainable = [parameter for parameter in denoiser.parameters() if parameter.requires_grad]
    was_checkpointing = denoiser.is_gradient_checkpointing
    denoiser.requires_grad_(False)
    if settings.gradient_checkpointing:
        denoiser.enable_gradient_checkpointing()
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
        if denoiser.is_gradient_checkpointing and not was_checkpointing:
            denoiser.disable_gradient_checkpointing()


@contextmanager
def _counting_passes(job: TrainingJob) -> Iterator[None]:
    """Logs the rows of every denoiser call to a file, so that the count covers all processes and survives a kill."""
    job.folder.mkdir(parents=True, exist_ok=True)
    file = job.folder / f"passes-{job.accelerator.process_index}.log"
    with file.open("a", buffering=1) as log, host_of(job.pipe).counting(partial(print, file=log)):
        yield
    job.accelerator.wait_for_everyone()


def _passes_made(job: TrainingJob) -> int:
    return sum(int(rows) for log in job.folder.glob("passes-*.log") for rows in log.read_text().split())
