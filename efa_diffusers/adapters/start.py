"""Where in a schedule an adapter starts to act."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..hosts import Host
from .config import AdapterConfig


def steps_before(signal: float, shares: Tensor) -> int:
    """How many steps, beginning at these shares of signal, lie mostly before `signal` on a scale of log SNR.

    A step's beginning alone would make the start the later, the fewer steps there are.
    """
    levels = torch.logit(shares.double(), 1e-12)
    return int(((levels[:-1] + levels[1:]) / 2 < math.log(signal / (1 - signal))).sum())


def first_timestep(config: AdapterConfig, host: Host, timesteps: Sequence[float]) -> float | None:
    """Of these timesteps, those above the result are not steered. With None, all are."""
    if config.first_signal is None or not timesteps:
        return config.first_timestep
    skipped = steps_before(config.first_signal, host.signal_share(timesteps))
    # Between two steps, because the denoiser may get its timestep rounded to half precision.
    return (timesteps[skipped - 1] + timesteps[skipped]) / 2 if skipped else None
