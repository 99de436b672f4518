"""One optimiser for all of the built-in models' networks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm.optim.muon
import torch
from accelerate import Accelerator
from timm.optim.muon import Muon, zeropower_via_newtonschulz

from efa_diffusers._shared.loop import Schedule, fit
from efa_diffusers._shared.progress import progress


def optimise(
    model: torch.nn.Module,
    loss_at: Callable[[int], torch.Tensor],
    *,
    steps: int,
    rate: float,
    seed: int,
    checkpoint: Path,
    replayable: bool = False,
) -> None:
    """Muon, which needs fewer steps than AdamW on networks this small, with AdamW for embedding tables.

    A `replayable` loss ignores the step, and draws its batch on the model's device. On a GPU it is then captured as a
    CUDA graph, which is too quick to need checkpoints.
    """
    device = next(model.parameters()).device
    replayed = replayable and device.type == "cuda"
    bf16 = device.type == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
    if not bf16:  # emulated bf16 is several times slower than fp32, and Muon has no setting for its precision
        timm.optim.muon.zeropower_via_newtonschulz = partial(zeropower_via_newtonschulz, dtype=torch.float32)
    embeddings = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    tables = list(dict.fromkeys(module.weight for module in embeddings))  # T5 has one table under two names
    others = [parameter for parameter in model.parameters() if not any(parameter is table for table in tables)]
    optimizer = Muon(
        [{"params": others}, {"params": tables, "use_fallback": True}],
        lr=torch.tensor(rate, device=device) if replayed else rate,
        weight_decay=0.01,
        nesterov=True,
        momentum=0.9,
        capturable=replayed,
    )
    schedule = Schedule(steps=steps, warmup_steps=min(100, steps // 10), seed=seed, checkpoint_every=250)
    if replayed:
        _replay(model, optimizer, loss_at, schedule, checkpoint.stem)
        return
    accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision="bf16" if bf16 else "no")
    fit(
        model, optimizer, loss_at, schedule, accelerator=accelerator, checkpoint=checkpoint, description=checkpoint.stem
    )


def _replay(
    model: torch.nn.Module,
    optimizer: Muon,
    loss_at: Callable[[int], torch.Tensor],
    schedule: Schedule,
    description: str,
) -> None:
    """Launching a tiny network's kernels one by one takes far longer than running them."""
    rate = optimizer.defaults["lr"]  # one tensor, which every group shares and the graph reads
    peak = rate.item()

    def take_step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_at(0)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), schedule.max_grad_norm)
        optimizer.step()
        return loss.detach()

    torch.set_float32_matmul_precision("high")  # not bf16, to which Flux would round its timesteps
    torch.manual_seed(schedule.seed)
    rate.mul_(schedule.rate_factor(0))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # the optimizer's state and the libraries' workspaces must exist before the capture
            take_step()
    with torch.cuda.graph(graph, stream=stream):
        loss = take_step()
    for step in (bar := progress(range(schedule.steps), description)):
        rate.fill_(peak * schedule.rate_factor(step))
        graph.replay()
        if step % 50 == 0:
            bar.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
