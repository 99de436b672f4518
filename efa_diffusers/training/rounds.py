"""Trains an adapter in rounds, and tunes it by what it does to validation images."""

import copy
from typing import Any

from timm.optim import Muon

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


def most_passes(recipe: Recipe, validator: Validator) -> int:
    # The stock images, the added word, each round, and two later starts or two strengths.
    return recipe.expected_passes() + validator.passes_a_check * (2 + ROUNDS + 2)


def train_and_tune(job: TrainingJob) -> EFAAdapter:
    settings, validator = job.settings, Validator(job)
    recipe: Recipe = PaperRecipe(job) if settings.recipe == "paper" else Distillation(job)
    cost = most_passes(recipe, validator)
    job.accelerator.print(f"Expected cost: at most {cost:,} single-image UNet passes. Work is kept in {job.folder}.")
    validator.require_a_teacher()
    candidates, regularisation = _Candidates(job, validator), settings.regularisation
    job.adapter.amend(first_timestep=next(iter(recipe.first_timesteps), None))
    for number in range(ROUNDS):
        _train_round(job, recipe, number, regularisation)
        snapshot = copy.deepcopy(job.adapter).requires_grad_(False)
        verdict = candidates.check(snapshot, round=number + 1, regularisation=round(regularisation, 4))
        regularisation *= 1.1 if verdict.good else 1 if verdict.near else 0.7 if verdict.usable else 0.4
        if not verdict.near:
            recipe.steer_harder()
    if candidates.best()[0].near and recipe.first_timesteps:
        _try_later_starts(candidates, recipe.first_timesteps[1:])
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
        "batch_size": settings.batch_size,
    }
    made |= {"learning_rate": settings.learning_rate, "guidance_scale": job.denoiser.guidance, **recipe.describe()}
    best.amend(recipe=made | best.config.recipe)
    best.sample_sheet = validator.sheet(best)
    return best


def _try_later_starts(candidates: _Candidates, first_timesteps: list[int]) -> None:
    """Bisects for the latest start that steers as well."""
    if first_timesteps:
        middle, later = len(first_timesteps) // 2, copy.deepcopy(candidates.best()[1])
        later.amend(first_timestep=first_timesteps[middle])
        candidates.check(later, first_timestep=first_timesteps[middle])
        holds = candidates.best()[1] is later
        _try_later_starts(candidates, first_timesteps[middle + 1 :] if holds else first_timesteps[:middle])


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
    with install(job.denoiser.pipe, adapter.train()) as switch:
        recipe.gather(number, switch)
        fit(
            adapter,
            _optimizer(adapter, settings.learning_rate * 0.7**number),
            lambda _: recipe.loss(switch, regularisation),
            schedule,
            accelerator=job.accelerator,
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
