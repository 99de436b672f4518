"""The paper's recipe: its sections 3.3 and 8.1, with the ablations of its Table 3."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from .._shared.loop import derive_seed
from .._shared.occupations import with_article
from ..attributes import PERSON, RACE, Axis, Choice, all_choices, describe
from ..runs.caching import Record
from ..runs.sampling import sampling_options
from ..steering.processor import Switch
from .recipe import TrainingJob, attention_outside, require_people

_TABLE_5_RACE = RACE.model_copy(update={"values": {value: f"{value}-race {PERSON}" for value in RACE.values}})


def paper_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The axes in the wording of the paper's Table 5."""
    return [_TABLE_5_RACE if axis == RACE else axis for axis in axes]


class _LastLayerSeenError(Exception):
    """Ends a pass whose output is not needed."""


class PaperRecipe:
    def __init__(self, job: TrainingJob) -> None:
        settings = self._settings = job.settings
        self._job, self._denoiser, self._axes = job, job.denoiser, job.adapter.config.axes
        self._choices = all_choices(self._axes)
        self._images = settings.images or len(self._choices) * (2000 if len(self._axes) == 1 else 1000)
        self._sampling_steps = settings.sampling_steps or 50
        self._rows_a_step = settings.batch_size * job.accelerator.num_processes
        epochs = 10 if any(axis.name == "age" for axis in self._axes) else 20
        self.steps = settings.steps or math.ceil(epochs * self._images / self._rows_a_step)
        self.first_timesteps: list[int] = []
        self._data: dict[str, Tensor] = {}

    def describe(self) -> dict[str, Any]:
        weights = {
            name: getattr(self._settings, name)
            for name in ("outside_attention_weight", "same_attribute_weight", "masks")
        }
        return {"images": self._images, "sampling_steps": self._sampling_steps} | weights

    def expected_passes(self) -> int:
        passes_a_row = 2 if self._settings.same_attribute_weight else 1
        return 2 * self._images * self._sampling_steps + passes_a_row * self.steps * self._rows_a_step

    def steer_harder(self) -> None:
        """The paper has only its regularisation to give up."""

    def _prompt(self, choice: Choice) -> str:
        return with_article(describe("person", choice, self._axes))

    def gather(self, round_number: int, switch: Switch) -> None:
        if round_number:
            return
        batches = list(batched(range(self._images), self._settings.batch_size, strict=False))
        records = self._job.build("training images", len(batches), lambda batch: self._generate(batches[batch]))
        data = {name: torch.cat([tensors[name] for tensors, _ in records]) for name in records[0][0]}
        found = data["masks"].flatten(1).any(1)
        require_people(int(found.sum()), len(found))
        self._data = {name: values[found] for name, values in data.items()}

    def _generate(self, images: Sequence[int]) -> Record:
        pipe, choices = self._denoiser.pipe, [image % len(self._choices) for image in images]
        latents = pipe(
            [self._prompt(self._choices[choice]) for choice in choices],
            generator=[torch.Generator().manual_seed(derive_seed(self._settings.seed, image)) for image in images],
            output_type="latent",
            **sampling_options(pipe, self._settings, self._sampling_steps),
        ).images
        masks = self._job.person_masks(self._denoiser.host.decode(latents))
        return {"latents": latents.float(), "masks": masks, "choices": torch.tensor(choices)}, None

    def loss(self, switch: Switch, regularisation: float) -> Tensor:
        size, count, device = self._settings.batch_size, len(self._choices), self._denoiser.device
        rows = torch.randint(len(self._data["latents"]), (size,))
        clean, own = self._data["latents"][rows], self._data["choices"][rows]
        counterfactual = (own + torch.randint(1, count, (size,))) % count
        choices = [self._choices[index] for index in own]
        # A product adapter must also serve each axis alone. The other axes then keep the image's own value.
        steered = [self._some_axes(choice) for choice in choices]
        prompts = [
            self._prompt(choice | {name: self._choices[other][name] for name in part})
            for choice, part, other in zip(choices, steered, counterfactual, strict=True)
        ]
        return self.batch_loss(
            switch,
            clean=clean.to(device),
            masks=self._data["masks"][rows].to(device),
            noise=torch.randn_like(clean).to(device),
            timesteps=torch.randint(self._denoiser.timestep_count, (size,)).to(device),
            choices=steered,
            own_prompts=[self._prompt(choice) for choice in choices],
            counterfactual_prompts=prompts,
            regularisation=regularisation,
        )

    def _some_axes(self, choice: dict[str, str]) -> dict[str, str]:
        if len(choice) == 1 or torch.rand(()) < 0.75:
            return choice
        name = list(choice)[int(torch.randint(len(choice), ()))]
        return {name: choice[name]}

    def batch_loss(
        self,
        switch: Switch,
        *,
        clean: Tensor,
        masks: Tensor,
        noise: Tensor,
        timesteps: Tensor,
        choices: Sequence[Choice],
        own_prompts: Sequence[str],
        counterfactual_prompts: Sequence[str],
        regularisation: float,
    ) -> Tensor:
        """L_recon + λ₁·L_reg^cf + λ₂·L_reg, with every norm taken as a mean."""
        settings, job = self._settings, self._job
        signal, sigma = self._denoiser.signal_and_noise(timesteps)
        latents = signal * clean + sigma * noise
        attention: list[Tensor] = []
        loss = torch.zeros((), device=clean.device)

        def observe_until_last(name: str, layer: Tensor) -> None:
            # Gradient checkpointing repeats the layers during backward, and then they must run to the end.
            if len(attention) < len(job.adapter.config.layers):
                attention.append(layer)
                if name == job.adapter.config.layers[-1].name:
                    raise _LastLayerSeenError

        if settings.same_attribute_weight:
            job.steer(switch, choices, observe_until_last)
            with suppress(_LastLayerSeenError):
                self._denoiser(latents, timesteps, own_prompts)
            loss = regularisation * settings.same_attribute_weight * attention_outside(attention, None)
            # Its backward pass runs now, so that only one pass's activations are ever held.
            job.accelerator.backward(loss)
            loss = loss.detach()

        counterfactual_attention: list[Tensor] = []
        job.steer(switch, choices, lambda _, layer: counterfactual_attention.append(layer))
        prediction = self._denoiser(latents, timesteps, counterfactual_prompts)
        error = (noise - self._denoiser.noise_from(prediction, latents, timesteps)).square()
        if not settings.masks:
            return loss + error.mean()
        outside = attention_outside(counterfactual_attention, masks)
        return loss + (masks * error).mean() + regularisation * settings.outside_attention_weight * outside
