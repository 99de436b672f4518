"""One optimiser for all of the built-in model's networks."""

from collections.abc import Callable
from pathlib import Path

import torch
from accelerate import Accelerator
from timm.optim import Muon

from efa_diffusers._shared.loop import Schedule, fit


def optimise(
    model: torch.nn.Module,
    loss_at: Callable[[int], torch.Tensor],
    *,
    steps: int,
    rate: float,
    seed: int,
    checkpoint: Path,
) -> None:
    """Muon, which needs fewer steps than AdamW on networks this small, with AdamW for embedding tables."""
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    others = [parameter for parameter in model.parameters() if not any(parameter is table for table in tables)]
    optimizer = Muon(
        [{"params": others}, {"params": tables, "use_fallback": True}],
        lr=rate,
        weight_decay=0.01,
        nesterov=True,
        momentum=0.9,
    )
    schedule = Schedule(steps=steps, warmup_steps=min(100, steps // 10), seed=seed, checkpoint_every=250)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    fit(
        model, optimizer, loss_at, schedule, accelerator=accelerator, checkpoint=checkpoint, description=checkpoint.stem
    )
