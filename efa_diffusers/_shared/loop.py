"""The training loop. Each trainer hands it a loss; it handles precision, processes, progress and resuming."""

import json
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.amp import GradScaler

from .errors import UserError
from .progress import progress
from .tensors import write_tensors


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A linear warm-up, then cosine decay of every parameter group's learning rate."""

    steps: int
    warmup_steps: int = 0
    max_grad_norm: float = 1.0
    seed: int = 0
    checkpoint_every: int = 100

    def rate_factor(self, step: int) -> float:
        return min(1.0, (step + 1) / (self.warmup_steps + 1)) * (1 + math.cos(math.pi * step / self.steps)) / 2


def derive_seed(*parts: int) -> int:
    """A seed that is independent of every other combination of `parts`."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_at: Callable[[int], Tensor | Iterable[Tensor]],
    schedule: Schedule,
    *,
    accelerator: Accelerator,
    scaler: GradScaler | None = None,
    attempt: Callable[[Callable[[], Tensor]], Tensor] = operator.call,
    checkpoint: Path | None = None,
    description: str = "training",
) -> None:
    """Minimise `loss_at(step)` over the optimizer's parameters, averaging gradients across processes.

    torch's global generator is seeded from the step and the process before each loss, so a loss that draws its batch
    from it resumes exactly, and gives each process another batch.

    Args:
        loss_at: It may yield the loss in parts. Each part's backward pass runs before the next is asked for.
        scaler: For fp16. By default the accelerator's, if it has one.
        attempt: Calls the function that computes a step's gradients. It may call it again after a failure.
        checkpoint: Keeps the model's trainable parameters and buffers, and the optimizer.
    """
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    # Not `accelerator.prepare`: it remembers every optimizer, and would unscale a later stage's gradients for each.
    scaler = scaler or accelerator.scaler or GradScaler(enabled=False)
    state = _Progress(model, optimizer, scaler)
    first = state.load(checkpoint) if checkpoint and checkpoint.exists() else 0

    def backward(step: int) -> Tensor:
        optimizer.zero_grad()
        torch.manual_seed(derive_seed(schedule.seed, step, accelerator.process_index))
        with accelerator.autocast():
            loss = loss_at(step)
        parts = []
        for part in [loss] if isinstance(loss, Tensor) else loss:
            scaler.scale(part).backward()
            parts.append(part.detach())
        return torch.stack(parts).sum()

    steps, learned = range(first, schedule.steps), first > 0
    bar = progress(steps, description, schedule.steps, initial=first, disable=not accelerator.is_main_process)
    for step in bar:
        for group, rate in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = rate * schedule.rate_factor(step)
        loss, done = attempt(partial(backward, step)), step + 1
        if accelerator.num_processes > 1:
            _average_gradients(parameters, accelerator)
        scaler.unscale_(optimizer)
        if nn.utils.clip_grad_norm_(parameters, schedule.max_grad_norm).isfinite():
            learned = True
        # A scaler skips the step and halves its scale, which helps only if the scale was to blame.
        elif scaler.get_scale() <= 1 or not accelerator.reduce(loss).isfinite() or (done == steps.stop and not learned):
            advice = ", or train in bf16 or fp32" * scaler.is_enabled()
            raise UserError(
                f"Training diverged at step {done}: the gradient is not finite. Lower the learning rate{advice}."
            )
        scaler.step(optimizer)
        scaler.update()
        bar.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
        accelerator.log({f"{description}/loss": loss.item()}, step=step)
        if checkpoint and accelerator.is_main_process and (done % schedule.checkpoint_every == 0 or done == steps.stop):
            state.save(checkpoint, done)
    optimizer.zero_grad()
    accelerator.wait_for_everyone()


def _average_gradients(parameters: list[Tensor], accelerator: Accelerator) -> None:
    # Not DistributedDataParallel: an adapter's weights are used from inside its host, never through its own forward.
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    mean = accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
    for parameter, part in zip(parameters, mean.split([p.numel() for p in parameters]), strict=True):
        parameter.grad = part.view_as(parameter)


@dataclass
class _Progress:
    """Everything that a resumed run needs, in one safetensors file (accelerate's own checkpoints are pickles)."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: GradScaler

    def save(self, path: Path, step: int) -> None:
        frozen = {name for name, parameter in self.model.named_parameters() if not parameter.requires_grad}
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items() if name not in frozen}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items() if torch.is_tensor(value)}
        copies = {name: value.clone() for name, value in tensors.items()}  # safetensors refuses shared memory
        write_tensors(path, copies, {"step": str(step), "scaler": json.dumps(self.scaler.state_dict())})

    def load(self, path: Path) -> int:
        parts: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}}
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    part, name = key.split("/", 1)
                    parts[part][name] = file.get_tensor(key)
        except SafetensorError as error:
            raise UserError(f"Cannot resume from {path} ({error}). Delete it to start again.") from error
        self.model.load_state_dict(parts["model"], strict=False)
        saved = self.optimizer.state_dict()
        for key, value in parts["optimizer"].items():
            index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(saved)
        if scaling := json.loads(metadata["scaler"]):
            self.scaler.load_state_dict(scaling)
        return int(metadata["step"])
