"""What `train` returns, and the folder that it writes."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ..auditing.audit import Audit, audit, is_unseen
from ..data.batches import Preprocessor
from ..data.examples import Examples
from ..model.checkpoint import refuse_to_replace_model, save
from ..model.cost import measure_speedup
from ..model.vit import HeadFairViT
from ..settings import TrainSettings
from .selection import Candidate

START_FOLDER = "start"
FAST_FOLDER = "fast"


def refuse_to_replace_run(folder: Path, *, overwrite: bool) -> None:
    for place in (folder, folder / START_FOLDER, folder / FAST_FOLDER):
        refuse_to_replace_model(place, overwrite=overwrite)


@dataclass(frozen=True, kw_only=True)
class Trained:
    model: HeadFairViT
    start: HeadFairViT
    """The given classifier, or the given backbone under a plainly fitted one."""
    start_was_fitted: bool
    too_costly: HeadFairViT | None
    """The model with the asked speed-up, if it lost too much accuracy to be `model`."""
    chosen: Candidate
    history: list[Candidate]
    settings: TrainSettings
    examples: Examples
    """With the split that was used."""
    notices: list[str]

    def audit(self) -> Audit:
        """Before and after on the test rows, or on the validation rows if there are none."""
        has_test = (is_unseen(self.examples, [self.model]) & (self.examples.splits == "test")).any()
        report = audit(self.model, self.examples, before=self.start, rows="held-out" if has_test else "val")
        report.results["training"] = {
            "settings": asdict(self.settings),
            "measured_speedup": self._measured_speedup(),
            "chosen": self.chosen.name,
            "candidates": [asdict(candidate) for candidate in self.history],
        }
        report.results["notices"] += self.notices
        if self.chosen.score.worst < self.history[0].score.worst:
            report.results["notices"].append("On the validation rows, the worst group fares worse than at the start.")
        if self.chosen is self.history[0]:
            report.results["notices"].append("No candidate beat the starting model, so it was kept unchanged.")
        return report

    def _measured_speedup(self) -> float | None:
        if not self.settings.speedup:
            return None
        batch = Preprocessor(self.model).batch(self.examples, np.arange(16) % len(self.examples))
        return measure_speedup(self.model, self.start, batch.images)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Audit:
        """Write the model with its card, split and report, and any other model that the run made."""
        folder = Path(folder)
        refuse_to_replace_run(folder, overwrite=overwrite)
        report = self.audit()
        save(self.model, folder, results=report.results, overwrite=overwrite)
        if self.start_was_fitted:
            save(self.start, folder / START_FOLDER, overwrite=overwrite)
        if self.too_costly is not None:
            save(self.too_costly, folder / FAST_FOLDER, overwrite=overwrite)
        report.save(folder)
        return report
