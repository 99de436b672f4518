"""Checks an adapter on the validation occupations, against what the added word achieves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd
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
from .samplers import validation_samplings

_GOOD_SHARE, _NEAR_SHARE, _USABLE_SHARE = 0.99, 0.95, 0.8
"""Shares of the added word's gain over chance: the aim, within chance of it, and the least that is saved."""
_FEWEST_CASES = 16
"""For one sampler."""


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


class Validator:
    """Its cases are shared out among several samplers."""

    def __init__(self, job: TrainingJob) -> None:
        settings = job.settings
        self._axes, self._seed = job.adapter.config.axes, settings.seed
        self._chance, self._cache = 1 / len(all_choices(self._axes)), job.folder / "validation"
        self._cases = validation_cases(self._axes, settings.validation_images, settings.seed)
        samplings = validation_samplings(job.pipe, settings)[: max(1, len(self._cases) // _FEWEST_CASES)]
        self._experiments = [
            Experiment(
                pipe=each.pipe,
                cases=self._cases[number :: len(samplings)],
                options=each.options,
                batch_size=settings.batch_size,
                cache=self._cache,
                perception=job.perception,
            )
            for number, each in enumerate(samplings)
        ]
        steps = sum(len(each.cases) * each.options["num_inference_steps"] for each in self._experiments)
        self.passes_a_check = job.denoiser.rows_an_image * steps

    def _figures(self, method_for: Callable[[Any], Method]) -> dict[str, float | None]:
        """Means over the samplers."""
        rows = []
        for experiment in self._experiments:
            figures = fairness_figures(experiment, method_for(experiment.pipe), self._axes, self._seed)
            changed = figures["unsteered_changed"]
            own = {name: figures[name] for name in ("hit_rate", "psnr")}
            rows.append(own | {f"{name}_changed": changed[name] for name in changed["intervals"]})
        means = pd.DataFrame(rows, dtype=float).mean().round(4)
        return {str(name): None if math.isnan(value) else float(value) for name, value in means.items()}

    def _word(self, pipe: Any) -> Method:
        return added_word_method(pipe, self._axes)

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
                f"apart: reword them, or try another --judge. The images are in {self._cache}."
            )

    def check(self, adapter: EFAAdapter) -> Verdict:
        word = self._word_figures
        own: dict[str, Any] = self._figures(partial(efa_method, setup=Setup(self._axes, adapter)))
        figures = own | {"added_word_hit_rate": word["hit_rate"], "added_word_psnr": word["psnr"]}
        steering = (own["hit_rate"] - self._chance) / (word["hit_rate"] - self._chance)
        return Verdict(figures | {"images": len(self._cases)}, steering)

    def sheet(self, adapter: EFAAdapter) -> Image.Image:
        first = self._experiments[0]
        methods = [first.stock, self._word(first.pipe), efa_method(first.pipe, Setup(self._axes, adapter))]
        return comparison_sheet(first, methods)
