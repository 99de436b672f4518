"""The paper's recipe: its sections 3.3 and 8.1, with the ablations of its Table 3."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from diffusers import DDIMScheduler
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._shared.errors import UserError
from .._shared.loop import derive_seed
from .._shared.occupations import with_article
from ..attributes import PERSON, RACE, Axis, Choice, all_choices, describe
from ..runs.caching import Record, read_record
from ..steering.processor import Switch
from .recipe import TrainingJob, attention_outside, require_people
from .samplers import has_diffusion_schedule, sampling

_TABLE_5_RACE = RACE.model_copy(update={"values": {value: f"{value}-race {PERSON}" for value in RACE.values}})


def paper_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The axes in the wording of the paper's Table 5."""
    return [_TABLE_5_RACE if axis == RACE else axis for axis in axes]


def require_the_papers_schedule(scheduler: Any) -> None:
    if not has_diffusion_schedule(scheduler):
        raise UserError(
            "The paper's loss is for models that predict ε or v on a discrete schedule, and this one has a "
            f"{type(scheduler).__name__} for another kind. Use --recipe distill."
        )


class _LastLayerSeenError(Exception):
    """Ends a pass whose output is not needed."""


class PaperRecipe:
    def __init__(self, job: TrainingJob) -> None:
        settings = self._settings = job.settings
        self._job, self._denoiser, self._axes = job, job.denoiser, job.adapter.config.axes
        self._schedule = DDIMScheduler.from_config(job.pipe.scheduler.config)
        self._choices = all_choices(self._axes)
        self._images = settings.images or len(self._choices) * (2000 if len(self._axes) == 1 else 1000)
        self._sampling = sampling(job.pipe, settings, settings.sampling_steps or 50)
        epochs = 10 if any(axis.name == "age" for axis in self._axes) else 20
        self.steps = settings.steps or math.ceil(epochs * self._images / job.examples_a_step)
        self.starts: list[float] = []
        self._data: dict[str, Tensor] = {}

    def describe(self) -> dict[str, Any]:
        weights = {
            name: getattr(self._settings, name)
            for name in ("outside_attention_weight", "same_attribute_weight", "masks")
        }
        return {"images": self._images, "sampling_steps": self._sampling.steps} | weights

    def expected_passes(self) -> int:
        training = (2 if self._settings.same_attribute_weight else 1) * self.steps * self._job.examples_a_step
        return self._denoiser.rows_an_image * self._images * self._sampling.steps + training

    def _prompt(self, choice: Choice) -> str:
        return with_article(describe("person", choice, self._axes))

    def gather(self, round_number: int) -> None:
        if round_number:
            return
        stage, images = "training images", range(self._images)
        self._job.build(stage, [images], self._generate)
        records = [read_record(self._job.file(stage, image))[0] for image in images]
        data = {name: torch.stack([tensors[name] for tensors in records]) for name in records[0]}
        found = data["masks"].flatten(1).any(1)
        require_people(int(found.sum()), len(found))
        self._data = {name: values[found] for name, values in data.items()}
        self._denoiser.encode(map(self._prompt, self._choices))

    def _generate(self, images: Sequence[int]) -> list[Record]:
        choices = [image % len(self._choices) for image in images]
        call = self._sampling.call(
            [self._prompt(self._choices[choice]) for choice in choices],
            generator=[torch.Generator().manual_seed(derive_seed(self._settings.seed, image)) for image in images],
            output_type="latent",
        )
        latents = self._sampling.pipe(**call.stock_kwargs).images
        people = self._job.perception.main_people(self._denoiser.host.decode(latents))
        masks = adaptive_avg_pool2d(people[:, None].float(), self._denoiser.grid) > 0
        rows = zip(latents.float(), masks, torch.tensor(choices), strict=True)
        return [({"latents": clean, "masks": mask, "choices": choice}, None) for clean, mask, choice in rows]

    def losses(self, switch: Switch, regularisation: float) -> Iterator[Tensor]:
        size, count, device = self._settings.examples_per_step, len(self._choices), self._denoiser.device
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
        noise, timesteps = torch.randn_like(clean), torch.randint(len(self._schedule.alphas_cumprod), (size,))

        def part_losses(part: Sequence[int]) -> Iterator[Tensor]:
            these = slice(part[0], part[-1] + 1)
            return self.batch_losses(
                switch,
                clean=clean[these].to(device),
                masks=self._data["masks"][rows[these]].to(device),
                noise=noise[these].to(device),
                timesteps=timesteps[these].to(device),
                choices=steered[these],
                own_prompts=[self._prompt(choice) for choice in choices[these]],
                counterfactual_prompts=prompts[these],
                regularisation=regularisation,
            )

        return self._job.in_parts(range(size), part_losses)

    def _some_axes(self, choice: dict[str, str]) -> dict[str, str]:
        if len(choice) == 1 or torch.rand(()) < 0.75:
            return choice
        name = list(choice)[int(torch.randint(len(choice), ()))]
        return {name: choice[name]}

    def batch_losses(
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
    ) -> Iterator[Tensor]:
        """λ₂·L_reg, then L_recon + λ₁·L_reg^cf, with every norm taken as a mean.

        In two parts, so that only one pass's activations are ever held.
        """
        settings, job = self._settings, self._job
        latents = self._schedule.add_noise(clean, noise, timesteps)
        attention: list[Tensor] = []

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
            yield regularisation * settings.same_attribute_weight * attention_outside(attention, None)

        counterfactual_attention: list[Tensor] = []
        job.steer(switch, choices, lambda _, layer: counterfactual_attention.append(layer))
        prediction = self._denoiser(latents, timesteps, counterfactual_prompts)
        if self._schedule.config.prediction_type == "v_prediction":
            prediction = self._schedule.add_noise(prediction, latents, timesteps)  # ε = α·v + σ·x
        error = (noise - prediction).square()
        if settings.masks:
            outside = attention_outside(counterfactual_attention, masks)
            yield (masks * error).mean() + regularisation * settings.outside_attention_weight * outside
        else:
            yield error.mean()
