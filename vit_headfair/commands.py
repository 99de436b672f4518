"""What each `headfair` command does with its arguments."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.processes import new_accelerator
from efa_diffusers._shared.report import percent
from efa_diffusers._shared.tables import to_csv

from .auditing.audit import audit
from .data.examples import Examples
from .data.sources import read_data
from .model.checkpoint import load, push
from .prediction import predict
from .training.outcome import FAST_FOLDER, refuse_to_replace_run
from .training.trainer import train

if TYPE_CHECKING:
    from .cli import Audit, DataArguments, Demo, Predict, Push, Train

_CHECKPOINTS = ".headfair-resume"


def _read(arguments: DataArguments) -> Examples:
    examples = read_data(
        arguments.data, label=arguments.label, group=arguments.group, skip_bad_rows=arguments.skip_bad_rows
    )
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=arguments.out):  # find an unwritable folder now, not after the work
        return examples


def _load(name: str, img_size: int | None = None) -> torch.nn.Module:
    return load(name, img_size=img_size).to(torch.accelerator.current_accelerator(check_available=True))


def _summarise(results: dict[str, Any], page: Path) -> None:
    sides = [results["before"], results] if "before" in results else [results]
    print(f"Scored {results['rows']['count']} rows: {results['rows']['description']}.")
    for key, name in (("worst_group_accuracy", "Worst-group accuracy"), ("accuracy", "Accuracy")):
        print(f"{name}: {' -> '.join(percent(side[key]) for side in sides)}")
    if "heads" in results:
        print(f"Heads: {results['heads']['count']} of {results['heads']['unpruned_count']}")
    for notice in results["notices"]:
        print(f"Note: {notice}")
    print(f"Report: {page}")


def run_train(arguments: Train) -> None:
    out, accelerator = arguments.out, new_accelerator()
    refuse_to_replace_run(out, overwrite=arguments.overwrite)
    examples = _read(arguments)
    model = load(arguments.model, img_size=arguments.img_size)
    trained = train(model, examples, arguments.settings, checkpoints=out / _CHECKPOINTS, accelerator=accelerator)
    if not accelerator.is_main_process:
        return
    results = trained.save(out, overwrite=arguments.overwrite).results
    shutil.rmtree(out / _CHECKPOINTS)
    _summarise(results, out / "report.html")
    if speed := results["training"]["measured_speedup"]:
        print(f"Throughput: {speed:.2f} times the starting model's, on this machine.")
    if trained.too_costly is not None:
        best = max(candidate.score.worst for candidate in trained.history)
        fastest = min(reversed(trained.history), key=lambda candidate: candidate.relative_cost)
        raise UserError(
            f"A speed-up of {arguments.settings.speedup:g} takes validation worst-group accuracy from {best:.1%} to "
            f"{fastest.score.worst:.1%}, which is past --max-speedup-cost or below the start. That model "
            f"is in {out / FAST_FOLDER}, and the smallest one that holds its accuracy is in {out}."
        )


def run_audit(arguments: Audit) -> None:
    model = _load(arguments.model, arguments.img_size)
    report = audit(
        model,
        _read(arguments),
        before=_load(arguments.before, arguments.img_size) if arguments.before else None,
        rows=arguments.rows,
        classes=arguments.classes,
        min_cell=arguments.min_cell,
        heads=arguments.heads,
        seed=arguments.seed,
    )
    _summarise(report.results, report.save(arguments.out))


def run_predict(arguments: Predict) -> None:
    table = predict(_load(arguments.model), arguments.images, skip_bad_rows=arguments.skip_bad_rows)
    print(to_csv(table.round(4)), end="")


def run_push(arguments: Push) -> None:
    print(push(arguments.folder, arguments.repo, private=not arguments.public))


def run_demo(arguments: Demo) -> None:
    from .demo import make_demo  # it imports matplotlib, which is slow

    report = make_demo(arguments.out, seed=arguments.seed)
    _summarise(report.results, arguments.out / "report.html")
    print(f"Pictures: {arguments.out / 'accuracy.png'} and {arguments.out / 'scenes.png'}")
