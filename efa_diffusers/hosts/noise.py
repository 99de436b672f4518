"""Noise levels, in terms that mean the same under diffusion, EDM and flow-matching schedulers."""

import math
from typing import Any

import torch
from torch import Tensor


def is_flow(scheduler: Any) -> bool:
    config = scheduler.config
    return (
        "FlowMatch" in scheduler.__class__.__name__
        or bool(config.get("use_flow_sigmas"))
        or config.get("prediction_type") == "flow_prediction"
    )


def signal_share(scheduler: Any, timesteps: Tensor) -> Tensor:
    """α² / (α² + σ²) for latents α·x₀ + σ·ε."""
    if is_flow(scheduler):
        noise = timesteps.float() / scheduler.config.num_train_timesteps
        return (1 - noise) ** 2 / ((1 - noise) ** 2 + noise**2)
    if hasattr(scheduler, "alphas_cumprod") and scheduler.config.get("timestep_type") != "continuous":
        shares = scheduler.alphas_cumprod.to(timesteps.device)
        return shares[timesteps.float().round().long().clamp(0, len(shares) - 1)]
    return torch.sigmoid(-8 * timesteps.float())  # EDM's timestep is a quarter of log σ


def clean_coefficients(scheduler: Any, timestep: Any) -> tuple[float, float]:
    """a and b in x₀ = a·latents − b·prediction, for the step that the scheduler is about to take."""
    time, one = float(timestep), torch.ones(())
    if is_flow(scheduler):
        return 1.0, max(time / scheduler.config.num_train_timesteps, 1e-4)
    if hasattr(scheduler, "precondition_outputs"):
        sigma, clean = one * math.exp(4 * time), scheduler.precondition_outputs
        return float(clean(one, 0 * one, sigma)), -float(clean(0 * one, one, sigma))
    kind = scheduler.config.get("prediction_type", "epsilon")
    if kind in ("sample", "original_sample"):
        return 0.0, -1.0
    # Euler's kind keep x₀ + σ·ε, which they scale down to unit variance for the denoiser.
    scale = float(scheduler.scale_model_input(one, timestep))
    share = scale**2 if scale < 1 else float(signal_share(scheduler, one * time))
    signal, noise = math.sqrt(max(share, 1e-10)), math.sqrt(max(1 - share, 1e-10))
    return (scale * signal, noise) if kind == "v_prediction" else (scale / signal, noise / signal)
