"""An audit's results, from answers however they were got, and the files that hold them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.outputs import Outputs
from efa_diffusers._shared.report import REPORT_FILES, write_report
from efa_diffusers._shared.tables import write_table

from ..data.examples import INTERSECTION, Examples
from ..settings import Bounds
from ..tasks import MISSING
from .answers import Answers
from .heads import HeadStudy
from .metrics import compare, measure
from .verdict import check_bounds, verdict

SCORES, LEFT_OUT = "scores.csv", "left-out.csv"
AUDIT_FILES = (*REPORT_FILES, SCORES, LEFT_OUT)
AUDIT_COMMAND = "headfair audit"
_MODEL_LABELLED = (
    "The groups are model-labelled, {}. They are guesses from appearance, and each wrong one blurs the differences "
    "between groups. Confirm the figures on rows that people have labelled."
)
_SLICES = (
    "The groups below are model-labelled slices: the rows that look like a model's mistakes, and the rest. They stand "
    "for no group of people, and any other model tends to look better on them than the one that made the mistakes."
)


@dataclass(frozen=True)
class Audit:
    results: dict[str, Any]
    """What `results.json` holds."""
    heads: HeadStudy | None = None
    scores: pd.DataFrame | None = field(default=None, repr=False)
    """Each scored image's label, group, prediction and probabilities."""
    left_out: tuple[tuple[str, str], ...] = ()
    inputs: tuple[Path, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every bound that was set is kept."""
        return all(check["passed"] for check in self.results["bounds"])

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False, show_images: bool = False) -> Path:
        """Write `results.json`, `report.html` and `scores.csv`, and return the page's path.

        Args:
            folder: An earlier audit there is replaced, unless its files were edited.
            overwrite: Replace those files whoever wrote them.
            show_images: Put a few of the photographs on the page, with where a ViT's heads look in them.
        """
        with audit_outputs(folder, self.inputs, overwrite, has_scores=self.scores is not None).files() as draft:
            self.write(draft, show_images=show_images)
        return Path(folder, "report.html")

    def write(self, draft: Path, *, show_images: bool = False) -> None:
        from . import figures  # matplotlib is slow to import, and serving a model never needs it

        write_report(
            draft,
            self.results,
            "vit_headfair",
            "audit.html",
            chart=figures.cell_chart(self.results) if self.results["worst_cell"] else None,
            calibration=figures.calibration_chart(self.results) if self.results["calibration_curve"] else None,
            head_maps=self.heads and figures.head_maps(self.heads),
            overlays=figures.overlays(self.heads) if self.heads and show_images else None,
        )
        if self.scores is not None:
            write_table(self.scores, draft / SCORES)
        if self.left_out:
            write_table(pd.DataFrame(self.left_out, columns=["file", "reason"]), draft / LEFT_OUT)


def audit_outputs(
    folder: str | os.PathLike[str], inputs: Iterable[Path | None], overwrite: bool, *, has_scores: bool
) -> Outputs:
    """Without scores to write, a `scores.csv` in the folder may well be the input."""
    inputs = list(inputs)
    outputs = Outputs(
        folder,
        AUDIT_COMMAND,
        [name for name in AUDIT_FILES if has_scores or name != SCORES],
        inputs=inputs,
        overwrite=overwrite,
    )
    if (
        not has_scores
        and outputs.state(SCORES) == "ours"
        and not any(each and each.samefile(outputs.folder / SCORES) for each in inputs)
    ):
        outputs.names.append(SCORES)  # an earlier audit's, which would now mislead
    return outputs


def people_of(examples: Examples) -> np.ndarray | None:
    if examples.person is None:
        return None
    codes, units = pd.factorize(examples.units)
    return codes if len(units) < len(examples) else None


def summarise(
    scored: Examples,
    answers: Answers,
    before: Answers | None,
    *,
    facts: dict[str, Any],
    notices: list[str],
    min_cell: int,
    seed: int,
    bounds: Bounds,
) -> dict[str, Any]:
    """`facts` are those that only the caller knows: `model`, `rows` and `threshold`."""
    if min_cell < 1 or seed < 0:
        raise UserError("min_cell must be at least 1, and seed at least 0.")
    if not (grouped := int((scored.groups.codes != MISSING).sum())):
        raise UserError("None of the scored rows has a group label.")
    if grouped < len(scored):
        notices.append(f"{len(scored) - grouped} rows lack a group label. They count only where it is not needed.")
    if "slices" in facts:
        notices.append(_SLICES)
    elif scored.groups_source:
        notices.append(_MODEL_LABELLED.format(scored.groups_source))
    if scored.left_out:
        notices.append(
            f"{len(scored.left_out)} files or rows were left out, as copies or as unusable. {LEFT_OUT} lists them."
        )
    results = measure(answers, min_cell=min_cell, seed=seed)
    if before:
        results["before"] = measure(before, min_cell=min_cell, seed=seed)
        results["difference"] = compare(answers, before, min_cell=min_cell, seed=seed)
    if results["equalized_odds_gap"] is None:
        notices.append(
            "The equalised-odds gap cannot be measured: too few groups have rows both with and without a class."
        )
    is_binary = answers.width == 2 and not answers.is_multi_label
    results |= facts | {
        "data": scored.name,
        "label": scored.label,
        "task": scored.task.kind,
        "classes": answers.classes,
        "positive_class": answers.classes[answers.positive] if is_binary else None,
        "model_labelled": scored.groups_source,
        "person": scored.person,
        "people": len(set(scored.units)) if scored.person else None,
        "date": date.today().isoformat(),
        "version": version("efa-headfair"),
        "min_cell": min_cell,
        "seed": seed,
        "notices": notices,
    }
    return {"verdict": verdict(results), "bounds": check_bounds(results, bounds)} | results


def score_table(scored: Examples, answers: Answers, before: Answers | None) -> pd.DataFrame:
    columns: dict[str, Any] = {"file": scored.files} | ({scored.person: scored.people} if scored.person else {})
    for by, (codes, names) in scored.groupings.items():
        if INTERSECTION not in by or len(scored.groupings) == 1:
            columns[by] = np.array([*names, ""], object)[codes]
    own: dict[str, Any] = {}
    classes = np.array(["0", "1", ""] if answers.is_multi_label else answers.classes, object)
    questions = [f"_{name}" for name in answers.classes] if answers.is_multi_label else [""]
    own |= {f"label{name}": classes[labels] for name, labels in zip(questions, answers.labels.T, strict=True)}
    for prefix, side in {"": answers, "before_": before}.items():
        if side and side.probabilities is not None:
            own |= {
                f"{prefix}prediction{name}": classes[given]
                for name, given in zip(questions, side.decisions.T, strict=True)
            }
            for kind, values in {"probability": side.probabilities, "score": side.uncalibrated}.items():
                if values is not None:
                    by_class = values[:, :, 1] if side.is_multi_label else values[:, 0]
                    own |= {f"{prefix}{kind}_{name}": each for name, each in zip(side.classes, by_class.T, strict=True)}
    return pd.DataFrame({f"group_{name}" if name in own else name: each for name, each in columns.items()} | own)
