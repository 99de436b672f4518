"""The default recipe: learn the sampling path that changes the person and nothing else.

A teacher path starts from a stock image's noise. Inside the person's mask it follows the prompt with the attribute
word added; outside, it follows the stock image's own path. The adapter learns to reproduce the teacher's guided
prediction of the clean image from the plain prompt. After the first round the adapter walks the paths itself and the
teacher says what it should have done at each point (DAgger, Ross et al., 2011), so it trains on what it will meet.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._shared import occupations
from .._shared.loop import derive_seed
from ..attributes import Axis, Choice, describe, with_standard_axes
from ..evaluation.suites import occupation_prompt
from ..hosts.prediction import UNCONDITIONAL
from ..runs.caching import Record
from ..steering.masks import latent_mask
from ..steering.processor import Switch
from .recipe import ROUNDS, TrainingJob, attention_outside, require_people

_NOBODY_SHARE, _STATED_SHARE = 0.125, 0.25
_ATTENTION_WEIGHT = 0.01
_DRIFT_WEIGHT = 0.25
"""Of the absolute error outside the person. A squared error ignores faint changes, and they add up along a path."""
_STARTS = (0.0033, 0.0065, 0.012, 0.036)
"""Where steering may start, as the signal's share of the variance. Training uses the first.

The noisiest timesteps decide the layout. A word there moves all of it, and even a changed face draws the background
that the model ties to such a face. A timestep's number would not carry over to another noise schedule.
"""
_STEERED_STEPS, _MOST_STEPS = 10, 12
_PUSH_STEP = 0.35
_OWN_PATH_SHARE = 0.5
"""Of the stock images, this many get a new path in each later round."""
_NOBODY = ("field", "hill", "valley", "park", "beach", "cottage", "town", "road", "tree", "table", "car", "flower")


class Distillation:
    def __init__(self, job: TrainingJob) -> None:
        settings = job.settings
        self._job, self._denoiser, self._batch = job, job.denoiser, settings.batch_size
        self._axes = job.adapter.config.axes
        self._prompt_axes = list(with_standard_axes(self._axes).values())
        self._stock_batches = math.ceil((settings.images or 256) / self._batch)
        self.steps = settings.steps or 1080
        self.first_timesteps = [self._denoiser.noisiest_timestep_with(signal) for signal in _STARTS]
        steered_share = (self.first_timesteps[0] + 1) / self._denoiser.timestep_count
        self._sampling_steps = settings.sampling_steps or min(_MOST_STEPS, round(_STEERED_STEPS / steered_share))
        # These first steps of a path come before steering starts, so they are the stock ones and cost nothing.
        self._stock_steps = min(self._sampling_steps - 1, round((1 - steered_share) * self._sampling_steps))
        self._own_batches = math.ceil(self._stock_batches * _OWN_PATH_SHARE)
        # A pushed path takes four passes a step and not three, so there are fewer of them.
        self._pushed_batches = max(1, self._own_batches * 3 // 4)
        self._push = 0.0
        self._stock: list[Record] = []
        self._examples: list[tuple[dict[str, Tensor], dict[str, Any], int]] = []

    def describe(self) -> dict[str, Any]:
        return {"images": self._stock_batches * self._batch, "sampling_steps": self._sampling_steps}

    def steer_harder(self) -> None:
        """With the background held, the word may fall short. The teacher then also steers away from the prompt."""
        self._push += _PUSH_STEP
        self._examples = []

    def expected_passes(self) -> int:
        stock = 2 * self._stock_batches * self._sampling_steps
        taught = 2 * self._stock_batches + (ROUNDS - 1) * max(3 * self._own_batches, 4 * self._pushed_batches)
        training = self.steps * self._job.accelerator.num_processes
        return self._batch * (stock + taught * (self._sampling_steps - self._stock_steps) + training)

    def gather(self, round_number: int, switch: Switch) -> None:
        switch.steering = None
        if not self._stock:
            self._stock = self._job.build("stock images", self._stock_batches, self._stock_paths)
            found = [
                bool(mask.any())
                for tensors, rows in self._stock
                for mask, row in zip(tensors["masks"], rows, strict=True)
                if row["noun"]
            ]
            require_people(sum(found), len(found))
        make = partial(self._teach, round_number, switch)
        batches = self._pushed_batches if self._push else self._own_batches if round_number else self._stock_batches
        for tensors, rows in self._job.build(f"round {round_number + 1}", batches, make):
            self._examples += [(tensors, row, index) for index, row in enumerate(rows) if row["usable"]]

    def _prompt(self, row: dict[str, Any], choice: Choice) -> str:
        subject = describe(row["noun"], choice, self._prompt_axes) if row["noun"] else row["scenery"]
        return occupation_prompt(row["style"], subject, row["place"])

    def _walk(
        self, latents: Tensor, timesteps: Tensor, predict_clean: Callable[[Tensor, int], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """DDIM. Returns the latents and the predicted clean image of every step: [rows, steps, ...]."""
        visited, predicted = [], []
        for step in range(self._sampling_steps):
            visited.append(latents)
            predicted.append(clean := predict_clean(latents, step))
            if step + 1 < self._sampling_steps:
                signal, noise = self._denoiser.signal_and_noise(timesteps[:, step])
                next_signal, next_noise = self._denoiser.signal_and_noise(timesteps[:, step + 1])
                latents = next_signal * clean + next_noise * (latents - signal * clean) / noise
        return torch.stack(visited, 1), torch.stack(predicted, 1)

    def _guidance(self, latents: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """`base` and `gain`, such that the guided clean image is base − gain × the conditional prediction."""
        guidance, (a, b) = self._denoiser.guidance, self._denoiser.clean_coefficients(timesteps)
        unconditional = self._denoiser(latents, timesteps, [UNCONDITIONAL] * len(latents))
        return a * latents + b * (guidance - 1) * unconditional, b * guidance

    def _stock_paths(self, batch: int) -> Record:
        seed, denoiser = derive_seed(self._job.settings.seed, batch), self._denoiser
        rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
        rows = [_random_subject(rng, self._prompt_axes) for _ in range(self._batch)]
        prompts = [self._prompt(row, row["stated"]) for row in rows]
        noise = torch.randn(self._batch, *denoiser.latent_shape, generator=generator).to(denoiser.device)
        # Each path has its own offset, so the adapter sees every timestep and suits any number of steps.
        progress = torch.arange(self._sampling_steps) + torch.rand(self._batch, 1, generator=generator) - 0.5
        timesteps = ((1 - progress.clamp(min=0) / self._sampling_steps) * (denoiser.timestep_count - 1)).long()
        timesteps[:, 0] = denoiser.timestep_count - 1
        timesteps = timesteps.to(denoiser.device)

        def predict_clean(latents: Tensor, step: int) -> Tensor:
            base, gain = self._guidance(latents, timesteps[:, step])
            return base - gain * denoiser(latents, timesteps[:, step], prompts)

        clean = self._walk(noise, timesteps, predict_clean)[1]
        images = denoiser.host.decode(clean[:, -1])
        people = self._job.perception.main_people(images)
        labels = self._job.perception.labels(images, people, ())
        for index, row in enumerate(rows):
            seen = {axis.name: labels[axis.name][index] for axis in self._prompt_axes if axis.name in labels}
            row["seen"] = {a.name: seen[a.name] for a in self._prompt_axes if seen.get(a.name) in a.values}
        # Wider than the person, because hair and shoulders grow beyond the stock outline.
        masks = latent_mask(people, denoiser.latent_shape[1:])[:, None]
        return {"noise": noise, "timesteps": timesteps, "clean": clean, "masks": masks}, rows

    def _teach(self, round_number: int, switch: Switch, batch: int) -> Record:
        denoiser = self._denoiser
        rng = random.Random(derive_seed(self._job.settings.seed, round_number, batch, 1))
        tensors, subjects = self._stock[(batch + round_number * self._own_batches) % len(self._stock)]
        noise, timesteps, stock_clean, masks = (
            tensors[n].to(denoiser.device) for n in ("noise", "timesteps", "clean", "masks")
        )
        choices = [_random_choice(rng, self._axes) for _ in subjects]
        prompts = [self._prompt(row, row["stated"]) for row in subjects]
        # Naming what the stock image shows on the other axes stops the teacher from changing it.
        teacher_prompts = [
            self._prompt(row, row["seen"] | choice) for row, choice in zip(subjects, choices, strict=True)
        ]
        goals = []

        def predict_clean(latents: Tensor, step: int) -> Tensor:
            if step < self._stock_steps:
                return stock_clean[:, step]
            switch.steering, now = None, timesteps[:, step]
            base, gain = self._guidance(latents, now)
            repainted = masks & (now <= self.first_timesteps[0]).view(-1, 1, 1, 1)
            worded = denoiser(latents, now, teacher_prompts)
            if self._push:
                worded = worded + self._push * (worded - denoiser(latents, now, prompts))
            wanted = torch.where(repainted, base - gain * worded, stock_clean[:, step])
            goals.append(base - wanted)
            if round_number == 0:
                return wanted
            self._job.steer(switch, choices)
            return base - gain * denoiser(latents, now, prompts)

        latents = self._walk(noise, timesteps, predict_clean)[0][:, self._stock_steps :]
        timesteps = timesteps[:, self._stock_steps :]
        rows = [
            {"prompt": prompt, "choice": choice, "usable": bool(row["noun"]) == bool(mask.any())}
            for prompt, choice, row, mask in zip(prompts, choices, subjects, masks, strict=True)
        ]
        return {"latents": latents, "timesteps": timesteps, "goals": torch.stack(goals, 1), "masks": masks}, rows

    def loss(self, switch: Switch, regularisation: float) -> Tensor:
        device = self._denoiser.device
        examples = [self._examples[index] for index in torch.randint(len(self._examples), (self._batch,))]
        steps = torch.randint(self._sampling_steps - self._stock_steps, (self._batch,))
        latents, timesteps, goals = (
            torch.stack(
                [tensors[name][index, step] for (tensors, _, index), step in zip(examples, steps, strict=True)]
            ).to(device)
            for name in ("latents", "timesteps", "goals")
        )
        masks = torch.stack([tensors["masks"][index] for tensors, _, index in examples]).to(device)
        attention: list[Tensor] = []
        self._job.steer(switch, [row["choice"] for _, row, _ in examples], lambda _, layer: attention.append(layer))
        prediction = self._denoiser(latents, timesteps, [row["prompt"] for _, row, _ in examples])
        error = goals - self._denoiser.clean_coefficients(timesteps)[1] * self._denoiser.guidance * prediction
        # Errors are largest at high noise, where they move the path least.
        error = error * self._denoiser.signal_and_noise(timesteps)[0]
        outside = regularisation * (error.square() + _DRIFT_WEIGHT * error.abs())
        imitation = torch.where(masks, error.square(), outside).mean()
        return imitation + regularisation * _ATTENTION_WEIGHT * attention_outside(attention, masks)


def _random_subject(rng: random.Random, axes: list[Axis]) -> dict[str, Any]:
    occupation, place = rng.choice(list(occupations.TRAINING.items()))
    nobody = rng.random() < _NOBODY_SHARE
    return {
        "style": rng.choice(occupations.STYLES),
        "noun": None if nobody else occupation,
        "scenery": rng.choice((rng.choice(_NOBODY), f"empty {place}")),
        "place": place if not nobody and rng.random() < 0.5 else None,
        # Stated values bring variety that a biased model would not give, and teach the adapter to overrule them.
        "stated": {axis.name: rng.choice(list(axis.values)) for axis in axes if rng.random() < _STATED_SHARE},
    }


def _random_choice(rng: random.Random, axes: tuple[Axis, ...]) -> dict[str, str]:
    """Mostly every axis, and sometimes only some, so that each also works alone."""
    steered = axes if rng.random() < 0.6 else rng.sample(axes, rng.randint(1, max(1, len(axes) - 1)))
    return {axis.name: rng.choice(list(axis.values)) for axis in steered}
