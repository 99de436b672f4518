"""One audit, from a folder to its report."""

import os
from collections.abc import Sequence
from itertools import batched, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from ..._shared.errors import UserError
from ..._shared.outputs import Outputs
from ..._shared.processes import join_processes
from ..._shared.report import REPORT_FILES, write_report
from ..._shared.tables import to_csv
from ...attributes import Axis
from ...hosts import BESIDE_MODEL
from ...perception import Perception, load_perception
from ...pipelines.loading import DEMOS
from ..judge_error import judge_error
from ..memory import out_of_memory_explained
from ..shares import TRUSTED_HIT_RATE, by_skew
from ..sheet import spread
from .estimates import Estimator, summarise
from .looking import Looker, is_miss
from .pictures import Folder
from .settings import AuditSettings
from .verdict import shares_by_group, verdict_on

PEOPLE, _CACHE = "audit-people.csv", ".audit-cache"
_SAMPLES, _MISSES, _LISTED_UNREADABLE = 12, 6, 20


def audit(
    folder: str | os.PathLike[str],
    axes: Sequence[Axis],
    out: str | os.PathLike[str],
    settings: AuditSettings | None = None,
    *,
    perception: Perception | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Count who generated images show, write results.json and report.html, and return the former's contents.

    Args:
        folder: The images, from any generator. Subfolders are read too.
        axes: What to count, such as `read_axes("gender-race")[1]`.
        out: The folder for the report, and for the findings from which the same call resumes.
        settings: The judge, the grouping, and labelled images to correct with.
        perception: A judge and a segmenter, in place of those that `settings` names.
        overwrite: Replace the output files even if an audit did not write them, or they were edited.
    """
    settings, out = settings or AuditSettings(), Path(out)
    outputs = Outputs(
        out,
        "efa audit",
        [*REPORT_FILES, PEOPLE][: 2 + settings.per_image],
        inputs=[settings.labelled],
        overwrite=overwrite,
    )
    folders = [Folder(Path(each).expanduser(), axes, out) for each in (folder, settings.before) if each is not None]
    with out_of_memory_explained("Lower --batch-size, or stop other programs that use the device."):
        perception = perception or _load_perception(axes, settings)
        errors = judge_error(perception.judge, settings.labelled, axes) if settings.labelled else None
        estimate = Estimator(axes, errors)
        lookers = [
            Looker(folder=each, axes=axes, perception=perception, settings=settings, cache=out / _CACHE)
            for each in folders
        ]
        for looker in lookers:
            looker.finish()
    own, *before = (_figures(looker, estimate) for looker in lookers)
    results = {
        "axes": {axis.name: list(axis.values) for axis in axes},
        "judge": perception.judge_name,
        "segmenter": perception.segmenter_name,
        "judge_error": errors,
        **own,
        "before": before[0] if before else None,
    }
    results = {"verdict": verdict_on(results), **results}
    if join_processes().is_main_process:
        _write(outputs, results, lookers)
    return results


def _load_perception(axes: Sequence[Axis], settings: AuditSettings) -> Perception:
    model = settings.model and (DEMOS.get(settings.model) or Path(settings.model).expanduser())
    if model and not (model / BESIDE_MODEL).is_dir():
        raise UserError(f"{settings.model} brings no judge of its own. Leave --model out to use the pretrained ones.")
    return load_perception(SimpleNamespace(name_or_path=model), axes, settings, join_processes().device, scoring=True)


def _figures(looker: Looker, estimate: Estimator) -> dict[str, Any]:
    figures, path = summarise(looker.findings, looker.settings.by, estimate), looker.folder.path
    if not figures["images"]:
        raise UserError(f"None of the {len(looker.folder.names):,} image files in {path} can be read.")
    if not figures["people"]:
        raise UserError(f"The segmenter found nobody in {path}. Try another --detector, or --model for a built-in one.")
    listed = [ascii(name)[1:-1] for name in islice(looker.named("unreadable"), _LISTED_UNREADABLE)]
    unreadable = {"count": len(looker.folder.names) - figures["images"], "first": listed}
    return {"folder": path.resolve().name.encode(errors="replace").decode(), "unreadable": unreadable, **figures}


def _write(outputs: Outputs, results: dict[str, Any], lookers: Sequence[Looker]) -> None:
    looker, ranked_by = lookers[0], shares_by_group(results["before"] or results)
    # A picture beside its labels says as much as a name does. Ours are known to show nobody real.
    shown = spread(looker.folder.names if looker.settings.per_image else list(looker.named("drawn")), _SAMPLES)
    misses = spread([name for name in looker.named("missed") if name not in shown], _MISSES)
    context = {
        "samples": _samples(looker, shown),
        "misses": _samples(looker, misses),
        "trusted": TRUSTED_HIT_RATE,
        "ranked": {
            axis: list(dict.fromkeys(by_skew(ranked_by, axis) + by_skew(shares_by_group(results), axis)))
            for axis in results["axes"]
        },
    }
    outputs.names.append(PEOPLE)  # so that an earlier run's goes, if this one writes none
    with outputs.files() as draft:
        write_report(draft, results, __package__, "audit.html", **context)
        if looker.settings.per_image:
            _write_people(draft / PEOPLE, looker)
    for file in (outputs.folder / _CACHE).glob("?" * 16 + ".json"):
        if not any(file in each.shards for each in lookers):
            file.unlink()


def _samples(looker: Looker, names: Sequence[str]) -> list[dict[str, Any]]:
    samples = []
    for batch in batched(names, looker.settings.batch_size, strict=False):
        for picture, finding in looker.look(batch).values():
            picture.image.thumbnail((256, 256))
            samples.append({"image": picture.image, "missed": any(map(is_miss, finding["people"])), **finding})
    return samples


def _write_people(file: Path, looker: Looker) -> None:
    axes = [axis.name for axis in looker.axes]
    columns = ["file", "prompt", "position", *(f"{kind}_{axis}" for kind in ("seen", "drawn") for axis in axes)]
    rows = (
        [each["file"], each["prompt"], position, *(one[kind].get(a, "") for kind in ("labels", "drawn") for a in axes)]
        for each in looker.findings()
        for position, one in enumerate(each["people"], 1)
    )
    with file.open("w", encoding="utf-8", newline="") as table:
        for number, batch in enumerate(batched(rows, 4096, strict=False)):
            text = to_csv(pd.DataFrame(batch, columns=columns))
            table.write(text.partition("\n")[2] if number else text)
