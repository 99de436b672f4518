"""What each `headfair` command does with its arguments."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.processes import new_accelerator
from efa_diffusers._shared.report import percent
from efa_diffusers._shared.tables import to_csv

from .auditing.audit import audit
from .auditing.predictions import audit_predictions
from .auditing.report import audit_outputs
from .data.examples import Examples
from .data.sources import read_data
from .exporting import export
from .fitting.groups.few_labels import rows_to_label
from .fitting.groups.words import label_groups
from .model.checkpoint import push
from .model.loading import files_of, load
from .prediction import predict
from .training.outcome import FAST_FOLDER, run_outputs
from .training.trainer import train

if TYPE_CHECKING:
    from .cli import Audit, ColumnArguments, DataArguments, Demo, Export, ModelArguments, Pick, Predict, Push, Train

BOUND_FAILED = 3
"""An exit code of its own, so that CI can tell an unfair model from a mistyped command."""
_CHECKPOINTS = ".headfair-resume"


def _columns(arguments: ColumnArguments) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("label", "group", "person", "skip_bad_rows")}


def _read(data: Path, arguments: DataArguments) -> Examples:
    examples = read_data(data, **_columns(arguments))
    words = arguments.group_words
    return label_groups(examples, words, model=arguments.group_model) if words else examples


def _load(name: str, arguments: ModelArguments) -> torch.nn.Module:
    model = load(name, img_size=arguments.img_size, architecture=arguments.architecture)
    return model.to(torch.accelerator.current_accelerator(check_available=True))


def _summarise(results: dict[str, Any], page: Path) -> None:
    sides = [results["before"], results] if "before" in results else [results]
    print(results["verdict"]["headline"])
    if "slices" in results:
        print(*results["verdict"]["details"], sep="\n")
    print(f"Scored {results['rows']['count']} rows: {results['rows']['description']}.")
    if "before" in results:
        print(f"Before is {results['before_model']}.")
    cells = f" (over {results['ranked_cells']} of {results['filled_cells']} cells)"
    worst = "Worst-slice accuracy" if "slices" in results else "Worst-group accuracy"
    for key, name in (("worst_group_accuracy", worst), ("accuracy", "Accuracy"), ("auroc", "AUROC")):
        coverage = cells * (key == "worst_group_accuracy" and results["ranked_cells"] < results["filled_cells"])
        print(f"{name}: {' -> '.join(percent(side[key]) for side in sides)}{coverage}")
    if "heads" in results:
        print(f"Heads: {results['heads']['count']} of {results['heads']['unpruned_count']}")
    for notice in results["notices"]:
        print(f"Note: {notice}")
    print(f"Report: {page}")


def run_train(arguments: Train) -> None:
    out, accelerator = arguments.out, new_accelerator()
    run_outputs(out, [arguments.data, *files_of(arguments.model)], overwrite=arguments.overwrite)
    model = load(arguments.model, img_size=arguments.img_size, architecture=arguments.architecture)
    trained = train(
        model,
        _read(arguments.data, arguments),
        arguments.settings,
        classes=arguments.classes,
        threshold=arguments.threshold,
        positive=arguments.positive,
        new_classifier=arguments.new_classifier,
        checkpoints=out / _CHECKPOINTS,
        accelerator=accelerator,
    )
    if not accelerator.is_main_process:
        return
    asked = {name: getattr(arguments, name) for name in ("overwrite", "show_images", "save_groups")}
    results = trained.save(out, **asked).results
    with suppress(FileNotFoundError):  # refitting a last layer keeps none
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
    table, data, model, before = arguments.predictions, arguments.data, arguments.model, arguments.before
    has_columns = arguments.score or arguments.prediction or arguments.before_score
    if (
        (model or data or before or arguments.classes or arguments.group_words)
        if table
        else (has_columns or not (model and data))
    ):
        raise UserError("Give either --model and --data, or --predictions with --score or --prediction.")
    inputs = [table, data, *files_of(model), *files_of(before)]
    audit_outputs(arguments.out, inputs, arguments.overwrite, has_scores=not table)
    common = {
        name: getattr(arguments, name) for name in ("rows", "threshold", "positive", "bounds", "min_cell", "seed")
    }
    if table:
        scores = {name: getattr(arguments, name) for name in ("score", "prediction", "before_score")}
        report = audit_predictions(table, **_columns(arguments), **scores, **common)
    else:
        assert model and data
        classifier, earlier = _load(model, arguments), _load(before, arguments) if before else None
        examples = _read(data, arguments)
        asked = {name: getattr(arguments, name) for name in ("classes", "heads", "save_groups")}
        report = audit(classifier, examples, before=earlier, **asked, **common)
    _summarise(
        report.results, report.save(arguments.out, overwrite=arguments.overwrite, show_images=arguments.show_images)
    )
    for check in report.results["bounds"]:
        print(
            f"{'Passed' if check['passed'] else 'FAILED'}: {check['text']}",
            file=sys.stdout if check["passed"] else sys.stderr,
        )
    if not report.passed:
        sys.exit(BOUND_FAILED)


def run_pick(arguments: Pick) -> None:
    model, examples = _load(arguments.model, arguments), read_data(arguments.data, **_columns(arguments))
    print(to_csv(rows_to_label(model, examples, arguments.count, seed=arguments.seed)), end="")


def run_predict(arguments: Predict) -> None:
    options = {name: getattr(arguments, name) for name in ("threshold", "all_classes", "skip_bad_rows")}
    print(to_csv(predict(_load(arguments.model, arguments), arguments.images, **options).round(6)), end="")


def run_export(arguments: Export) -> None:
    model, inputs = load(arguments.model), files_of(arguments.model)
    for notice in export(model, arguments.out, to=arguments.to, overwrite=arguments.overwrite, inputs=inputs):
        print(f"Note: {notice}")
    print(f"Wrote {arguments.out}, which gives the same logits as the model.")


def run_push(arguments: Push) -> None:
    print(push(arguments.folder, arguments.repo, private=not arguments.public, overwrite=arguments.overwrite))


def run_demo(arguments: Demo) -> None:
    from .demo import make_demo  # it imports matplotlib, which is slow

    report = make_demo(arguments.out, seed=arguments.seed, overwrite=arguments.overwrite)
    _summarise(report.results, arguments.out / "report.html")
    print(f"Pictures: {arguments.out / 'accuracy.png'} and {arguments.out / 'scenes.png'}")
