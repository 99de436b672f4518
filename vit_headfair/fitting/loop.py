"""Hands a loss over batches of images to the shared training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from efa_diffusers._shared.loop import Schedule, derive_seed, fit

from ..data.batches import Batch, Plan, Preprocessor
from .sampling import Sampler


def wants_bf16(precision: str, model: nn.Module, accelerator: Accelerator) -> bool:
    if precision != "auto" or accelerator.mixed_precision != "no":
        return precision == "bf16" and accelerator.mixed_precision == "no"
    if sum(parameter.numel() for parameter in model.parameters()) < 10**7:  # casting would cost what it saves
        return False
    if accelerator.device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return accelerator.device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(kw_only=True)
class Loop:
    """Each `minimise` is a stage with its own seed and checkpoint.

    A resumed run goes through the same stages again, and those that had finished only load their result.
    """

    accelerator: Accelerator
    seed: int = 0
    bf16: bool = False
    augment: bool = False
    checkpoints: Path | None = None
    stages: int = 0

    def autocast(self) -> AbstractContextManager[Any]:
        # Not through Accelerator(mixed_precision=...), which would set it for every later trainer in the process.
        if self.bf16:
            return torch.autocast(self.accelerator.device.type, torch.bfloat16)
        return self.accelerator.autocast()

    def seed_next_stage(self) -> None:
        """Call before making new layers, so that they start alike in every process and after a resume."""
        torch.manual_seed(derive_seed(self.seed, self.stages))

    def minimise(
        self,
        module: nn.Module,
        parameter_groups: Sequence[dict[str, Any]],
        loss: Callable[[Batch, Tensor], Tensor],
        *,
        preprocessor: Preprocessor,
        sampler: Sampler,
        steps: int,
        description: str,
    ) -> torch.optim.Optimizer:
        """Train the given parameters of `module`, and only those, on `loss(batch, row weights)`."""
        self.stages += 1
        module.train().requires_grad_(False)
        for group in parameter_groups:
            for parameter in group["params"]:
                parameter.requires_grad_(True)
        optimizer = torch.optim.AdamW(parameter_groups, weight_decay=0)

        seed = derive_seed(self.seed, self.stages)
        batches: Iterator[Batch] | None = None

        def plan(step: int) -> Plan:
            rng = np.random.default_rng([seed, step, self.accelerator.process_index])
            return sampler.draw(rng), rng if self.augment else None

        def loss_at(step: int) -> Tensor:
            nonlocal batches
            batches = batches or preprocessor.batches(
                sampler.examples, range(step, steps), plan
            )  # from where it resumes
            batch = next(batches)
            with self.autocast():
                return loss(batch, torch.as_tensor(sampler.loss_weights[batch.rows], device=preprocessor.device))

        fit(
            module,
            optimizer,
            loss_at,
            Schedule(steps=steps, warmup_steps=steps // 10, seed=seed),
            accelerator=self.accelerator,
            checkpoint=self.checkpoints and self.checkpoints / f"stage-{self.stages}.safetensors",
            description=description,
        )
        module.eval()
        return optimizer
