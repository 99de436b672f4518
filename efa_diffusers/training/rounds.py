"""Trains an adapter in rounds, and tunes it by what it does to validation images."""

import copy
from typing import Any

import torch
from timm.optim import Muon
from torch.amp import GradScaler

from .._shared.errors import UserError
from .._shared.loop import Schedule, derive_seed, fit
from ..adapters.adapter import EFAAdapter
from ..steering.processor import install
from .distill import Distillation
from .paper import PaperRecipe
from .recipe import ROUNDS, Recipe, TrainingJob
from .validation import Validator, Verdict

_STRENGTH_STEPS = (0.5, 1.0)
"""Offsets to the attribute's logits, tried on an adapter that steers too little."""
_ENOUGH_HITS = 0.7
"""With fewer on its own paths, the adapter's next round protects the background less."""


class _Candidates:
    """The adapters that have been validated. Each carries its figures, and how it was tuned."""

    def __init__(self, job: TrainingJob, validator: Validator) -> None:
        self._job, self._validator = job, validator
        self._tried: list[tuple[Verdict, EFAAdapter]] = []

    def check(self, adapter: EFAAdapter, **tuning: Any) -> Verdict:
        verdict, perception = self._validator.check(adapter), self._job.perception
        judges = {"judge": perception.judge_name, "segmenter": perception.segmenter_name}
        adapter.amend(recipe=adapter.config.recipe | tuning, validation=verdict.figures | judges)
        accelerator, shown = self._job.accelerator, tuning | verdict.figures
        accelerator.print(", ".join(f"{name.replace('_', ' ')} {value}" for name, value in shown.items()))
        accelerator.log({f"validation/{name}": value or 0 for name, value in shown.items()}, step=len(self._tried))
        self._tried.append((verdict, adapter))
        return verdict

    def best(self) -> tuple[Verdict, EFAAdapter]:
        return max(self._tried, key=lambda item: item[0].rank)


def expected_passes(recipe: Recipe, validator: Validator) -> int:
    # The stock images, the added word, the checked rounds, and two later starts or two strengths.
    return recipe.expected_passes() + validator.passes_a_check * (2 + (2 if recipe.starts else ROUNDS) + 2)


def train_and_tune(job: TrainingJob) -> EFAAdapter:
    settings, validator = job.settings, Validator(job)
    recipe: Recipe = PaperRecipe(job) if settings.recipe == "paper" else Distillation(job)
    cost = expected_passes(recipe, validator)
    job.accelerator.print(f"Expected cost: about {cost:,} single-image denoiser passes. Work is kept in {job.folder}.")
    validator.require_a_teacher()
    candidates, regularisation = _Candidates(job, validator), settings.regularisation
    job.adapter.amend(first_signal=next(iter(recipe.starts), None))
    for number in range(ROUNDS):
        if (hits := recipe.gather(number)) is not None:
            job.accelerator.print(f"After round {number}, {hits:.0%} of the adapter's own paths end on their value.")
            job.accelerator.log({"own paths/hit_rate": hits}, step=number)
            regularisation *= 1 if hits >= _ENOUGH_HITS else 0.5
        _train_round(job, recipe, number, regularisation)
        # A recipe with a start measures itself on its own paths, at no cost. Its first round is often its best.
        if number in (0, ROUNDS - 1) or not recipe.starts:
            snapshot = copy.deepcopy(job.adapter).requires_grad_(False)
            verdict = candidates.check(snapshot, round=number + 1, regularisation=round(regularisation, 4))
            if not recipe.starts:
                regularisation *= 1.1 if verdict.good else 1 if verdict.near else 0.7 if verdict.usable else 0.4
    if candidates.best()[0].near and recipe.starts:
        _try_later_starts(candidates, recipe.starts[1:])
    else:
        _try_stronger_logits(candidates)

    verdict, best = candidates.best()
    if not (verdict.usable or settings.save_failed):
        raise UserError(
            f"The adapter does not steer, and was not saved: the value shows in {verdict.figures['hit_rate']:.0%} "
            f"of validation images, against {verdict.figures['added_word_hit_rate']:.0%} with the word in the prompt. "
            f"Try more --steps, a lower --regularisation, or more --blocks. The images are in {job.folder}."
        )
    made: dict[str, Any] = {
        "name": settings.recipe,
        "seed": settings.seed,
        "steps": recipe.steps,
        "examples_per_step": settings.examples_per_step,
    }
    sampled = {name: value for name, value in job.usual.options.items() if name != "num_inference_steps"}
    made |= {"learning_rate": settings.learning_rate, **sampled, **recipe.describe()}
    best.amend(recipe=made | best.config.recipe)
    best.sample_sheet = validator.sheet(best)
    return best


def _try_later_starts(candidates: _Candidates, starts: list[float]) -> None:
    """Bisects for the latest start that steers as well."""
    if starts:
        middle, later = len(starts) // 2, copy.deepcopy(candidates.best()[1])
        later.amend(first_signal=starts[middle])
        candidates.check(later, first_signal=starts[middle])
        holds = candidates.best()[1] is later
        _try_later_starts(candidates, starts[middle + 1 :] if holds else starts[:middle])


def _try_stronger_logits(candidates: _Candidates) -> None:
    trained = candidates.best()[1]
    for offset in _STRENGTH_STEPS:
        if not candidates.best()[0].good:
            candidates.check(with_logit_offset(trained, offset), logit_offset=offset)


def with_logit_offset(adapter: EFAAdapter, offset: float) -> EFAAdapter:
    shifted = copy.deepcopy(adapter)
    for predictor in shifted.predictors:
        predictor.get_parameter("bias").add_(offset)
    return shifted


def _train_round(job: TrainingJob, recipe: Recipe, number: int, regularisation: float) -> None:
    settings, adapter = job.settings, job.adapter
    steps = max(1, recipe.steps // ROUNDS)
    schedule = Schedule(steps=steps, warmup_steps=min(20, steps // 10), seed=derive_seed(settings.seed, number))
    needs_scaling = job.denoiser.latents.dtype == torch.float16
    with install(job.pipe, adapter.train()) as switch:
        fit(
            adapter,
            _optimizer(adapter, settings.learning_rate * 0.7**number),
            lambda _: recipe.losses(switch, regularisation),
            schedule,
            accelerator=job.accelerator,
            # Without autocast, which would keep fp32 copies of the frozen model's activations.
            scaler=GradScaler(job.denoiser.device.type, enabled=needs_scaling),
            attempt=job.step_batcher.attempt,
            checkpoint=job.folder / f"round-{number + 1}.safetensors",
            description=f"training {number + 1} of {ROUNDS}",
        )
    adapter.eval()


def _optimizer(adapter: EFAAdapter, rate: float) -> Any:
    """With AdamW alone, an adapter for three axes is still far from its teacher when the budget ends."""
    kernels = {name: p for name, p in adapter.named_parameters() if "trunk" in name and p.ndim > 1}
    others = [parameter for name, parameter in adapter.named_parameters() if name not in kernels]
    groups = [
        {"params": list(kernels.values()), "lr": 2 * rate},
        {"params": others, "lr": 5 * rate, "use_fallback": True},
    ]
    return Muon(groups, momentum=0.9, nesterov=True, weight_decay=0.01, betas=(0.9, 0.98))
