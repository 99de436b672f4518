"""The samplers and step counts under which an adapter is taught and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import diffusers
from torch import Tensor

from ..evaluation.methods import quiet_twin
from ..hosts import host_of
from ..planning.call import Call
from ..runs.customising import set_scheduler
from ..runs.sampling import for_batch, sampling_options, usual_steps
from .settings import TrainingSettings

_OTHERS = ("euler-a", "unipc", "dpm++-2m-karras")
"""One that adds noise, one that corrects its steps, and one that spaces them differently."""
_STEPS = (8, 20, 12)


@dataclass(frozen=True, eq=False)
class Sampling:
    """A twin of the pipeline with a scheduler of its own, and the keywords of its calls."""

    pipe: Any
    options: dict[str, Any]

    @property
    def steps(self) -> int:
        return self.options["num_inference_steps"]

    def call(self, prompts: Sequence[str], **more: Any) -> Call:
        return Call(self.pipe, (list(prompts),), for_batch(self.options, len(prompts)) | more)

    def signal_shares(self) -> Tensor:
        host = host_of(self.pipe)
        return host.signal_share(host.timesteps(self.call([""])))


def sampling(pipe: Any, settings: TrainingSettings, steps: int, scheduler: str | None = None) -> Sampling:
    twin = quiet_twin(pipe, None)
    twin.scheduler = pipe.scheduler.from_config(pipe.scheduler.config)
    if scheduler:
        set_scheduler(twin, scheduler)
    # PAG's perturbed rows are no part of what an adapter learns.
    no_pag = {"pag_scale": 0.0} if hasattr(pipe, "pag_applied_layers") else {}
    return Sampling(twin, sampling_options(twin, settings, steps) | no_pag)


def has_diffusion_schedule(scheduler: Any) -> bool:
    """As Stable Diffusion 1, 2 and XL have, and unlike flows and EDM."""
    config = scheduler.config
    discrete = hasattr(scheduler, "alphas_cumprod") and config.get("timestep_type") != "continuous"
    return (
        discrete and config.get("prediction_type") in ("epsilon", "v_prediction") and not config.get("use_flow_sigmas")
    )


def _schedulers(pipe: Any, settings: TrainingSettings) -> list[str | None]:
    """None is the pipeline's own. A consistency model's has no stand-in."""
    ordinary = has_diffusion_schedule(pipe.scheduler) and diffusers.DDIMScheduler in pipe.scheduler.compatibles
    return [None, *(_OTHERS if ordinary and settings.mix_samplers else ())]


def training_samplings(pipe: Any, settings: TrainingSettings) -> list[Sampling]:
    """Every scheduler at every step count, in an order that changes both as soon as it can."""
    names = _schedulers(pipe, settings)
    counts = [settings.sampling_steps] if settings.sampling_steps else [usual_steps(pipe, most) for most in _STEPS]
    pairs = [(counts[turn % len(counts)], names[turn % len(names)]) for turn in range(len(counts) * len(names))]
    return [sampling(pipe, settings, *pair) for pair in pairs]


def validation_sampling(pipe: Any, settings: TrainingSettings) -> Sampling:
    """The pipeline's own scheduler. Tuned for the hardest of several, an adapter would keep less of every picture."""
    steps = settings.validation_steps or usual_steps(pipe, settings.sampling_steps or max(_STEPS))
    return sampling(pipe, settings, steps)
