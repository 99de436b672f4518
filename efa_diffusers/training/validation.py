"""Checks an adapter on the validation occupations, against what the added word achieves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from PIL import Image

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..attributes import all_choices
from ..evaluation.experiment import Experiment
from ..evaluation.methods import Method, added_word_method, efa_method
from ..evaluation.report import comparison_sheet
from ..evaluation.suites import validation_cases
from ..evaluation.summary import fairness_figures
from ..pipelines.setup import Setup
from .recipe import TrainingJob
from .samplers import validation_sampling

_GOOD_SHARE, _NEAR_SHARE, _USABLE_SHARE = 0.99, 0.95, 0.8
"""Shares of the added word's gain over chance: the aim, within chance of it, and the least that is saved."""


@dataclass(frozen=True)
class Verdict:
    figures: dict[str, Any]
    steering: float
    """The adapter's gain in hit rate over chance, as a share of the added word's. A judge's errors cancel in it."""

    @property
    def good(self) -> bool:
        return self.steering >= _GOOD_SHARE

    @property
    def near(self) -> bool:
        return self.steering >= _NEAR_SHARE

    @property
    def usable(self) -> bool:
        return self.steering >= _USABLE_SHARE

    @property
    def rank(self) -> tuple[float, float]:
        """Steering comes first, because an adapter that does nothing preserves everything."""
        return min(self.steering, _GOOD_SHARE), self.figures["psnr"] or 0


class Validator:
    def __init__(self, job: TrainingJob) -> None:
        settings, sampling = job.settings, validation_sampling(job.pipe, job.settings)
        self._axes, self._seed = job.adapter.config.axes, settings.seed
        self._chance = 1 / len(all_choices(self._axes))
        self._experiment = Experiment(
            pipe=sampling.pipe,
            cases=validation_cases(self._axes, settings.validation_images, settings.seed),
            options=sampling.options,
            batch_size=settings.batch_size,
            cache=job.folder / "validation",
            perception=job.perception,
        )
        self._word = added_word_method(sampling.pipe, self._axes)
        self.passes_a_check = job.denoiser.rows_an_image * sampling.steps * len(self._experiment.cases)

    def _figures(self, method: Method) -> dict[str, Any]:
        figures = fairness_figures(self._experiment, method, self._axes, self._seed)
        changed = figures["unsteered_changed"]
        own = {name: figures[name] for name in ("hit_rate", "psnr")}
        own |= {f"{name}_changed": changed[name] for name in changed["intervals"]}
        return {name: value and round(value, 4) for name, value in own.items()}

    def _steered_by(self, adapter: EFAAdapter) -> Method:
        return efa_method(self._experiment.pipe, Setup(self._axes, adapter))

    @cached_property
    def _word_figures(self) -> dict[str, Any]:
        return self._figures(self._word)

    def require_a_teacher(self) -> None:
        """EFA can only redirect what the model can draw and the judge can see."""
        hit_rate = self._word_figures["hit_rate"]
        if (hit_rate - self._chance) / (1 - self._chance) < 0.3:
            raise UserError(
                f"With the value's words in the prompt, the judge sees it in only {hit_rate:.0%} of images (chance is "
                f"{self._chance:.0%}). Either the model does not know these words or the judge cannot tell the values "
                f"apart: reword them, or try another --judge. The images are in {self._experiment.cache}."
            )

    def check(self, adapter: EFAAdapter) -> Verdict:
        word, own = self._word_figures, self._figures(self._steered_by(adapter))
        figures = own | {"added_word_hit_rate": word["hit_rate"], "added_word_psnr": word["psnr"]}
        steering = (own["hit_rate"] - self._chance) / (word["hit_rate"] - self._chance)
        return Verdict(figures | {"images": len(self._experiment.cases)}, steering)

    def sheet(self, adapter: EFAAdapter) -> Image.Image:
        return comparison_sheet(self._experiment, [self._experiment.stock, self._word, self._steered_by(adapter)])
