"""What `train` returns, and the folder that it writes."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from efa_diffusers._shared.outputs import Outputs

from ..auditing.audit import OTHER_CLASSES, audit
from ..auditing.report import AUDIT_FILES, Audit
from ..data.batches import Preprocessor
from ..data.examples import Examples
from ..model.checkpoint import MODEL_FILES, earlier_model_files, write_model
from ..model.cost import measure_speedup
from ..record import past_of
from ..settings import Rows, TrainSettings
from .selection import Candidate

START_FOLDER = "start"
FAST_FOLDER = "fast"
_OUTSIDE = (
    "The model gives {:.0%} of these images to classes that the data lacks. Changing those answers would put the other "
    "classes at risk, so they stay wrong. If the data's classes are all that you need, pass --new-classifier."
)


def run_outputs(folder: str | os.PathLike[str], inputs: Iterable[Path], *, overwrite: bool) -> Outputs:
    others = [f"{place}/{name}" for place in (START_FOLDER, FAST_FOLDER) for name in MODEL_FILES]
    names = [*MODEL_FILES, *AUDIT_FILES, *others]
    return Outputs(folder, "headfair train", names, inputs=inputs, overwrite=overwrite, repeatable=False)


@dataclass(frozen=True, kw_only=True)
class Trained:
    model: Any
    start: Any
    """The given classifier, or the given backbone under a plainly fitted one."""
    start_was_fitted: bool
    too_costly: Any | None
    """The model with the asked speed-up, if it lost too much accuracy to be `model`."""
    chosen: Candidate
    history: list[Candidate]
    settings: TrainSettings
    examples: Examples
    """With the split that was used."""
    notices: list[str]

    def audit(self, *, save_groups: bool = False) -> Audit:
        """Before and after on the test rows, or on the validation rows if there are none."""
        has_test = (~past_of(self.model, self.examples).seen & self.examples.in_split("test")).any()
        rows: Rows = "held-out" if has_test else "val"
        report = audit(self.model, self.examples, before=self.start, rows=rows, save_groups=save_groups)
        report.results["training"] = {
            "settings": asdict(self.settings),
            "measured_speedup": self._measured_speedup(),
            "bias_mask": getattr(self.model, "bias_mask", False),
            "chosen": self.chosen.name,
            "candidates": [asdict(candidate) for candidate in self.history],
        }
        report.results["notices"] += [notice for notice in self.notices if notice not in report.results["notices"]]
        if report.scores is not None and (outside := np.mean(report.scores.get("prediction") == OTHER_CLASSES)):
            report.results["notices"].append(_OUTSIDE.format(outside))
        if self.examples.groups.names and self.chosen.score.worst < self.history[0].score.worst:
            report.results["notices"].append("On the validation rows, the worst group fares worse than at the start.")
        if self.chosen is self.history[0]:
            report.results["notices"].append("No candidate beat the starting model, so it was kept unchanged.")
        return report

    def _measured_speedup(self) -> float | None:
        if not self.settings.speedup:
            return None
        batch = Preprocessor(self.model).batch(self.examples, np.arange(16) % len(self.examples))
        return measure_speedup(self.model, self.start, batch.images)

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        show_images: bool = False,
        save_groups: bool = False,
    ) -> Audit:
        """Write the model with its card, split and report, and any other model that the run made.

        Args:
            folder: Where to.
            overwrite: Replace an earlier run there.
            show_images: Put a few of the photographs in the report.
            save_groups: Write model-labelled groups beside the files' names in `scores.csv`.
        """
        outputs, report = (
            run_outputs(folder, self.examples.tables, overwrite=overwrite),
            self.audit(save_groups=save_groups),
        )
        others = {START_FOLDER: self.start if self.start_was_fitted else None, FAST_FOLDER: self.too_costly}
        # A model in one of these places is an earlier run's only if it lies beside that run's own model.
        places = others if earlier_model_files(Path(folder)) else ()
        outdated = [f"{place}/{name}" for place in places for name in earlier_model_files(Path(folder, place))]
        with outputs.files(outdated=outdated) as draft:
            write_model(self.model, draft, report.results)
            report.write(draft, show_images=show_images)
            for place, model in others.items():
                if model is not None:
                    write_model(model, draft / place)
        return report
