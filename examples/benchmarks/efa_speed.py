"""EFA's cost beside the stock pipeline, on a full-size architecture with random weights.

    python examples/benchmarks/efa_speed.py sd15 [--device cuda --dtype float16 --steps 30]

Calls stop at the latents. Decoding costs both the same, so leaving it out only makes EFA's share look larger.
"""

import statistics
import time
from contextlib import ExitStack
from typing import Literal

import diffusers
import torch
import tyro
from full_size import full_size_pipeline
from operations import flops_and_peak_bytes

from efa_diffusers import EFAAdapter
from efa_diffusers.attributes import RACE


def seconds(call, layers: list[torch.nn.Module], device: str) -> tuple[float, float]:
    """The call's wall time, and the part of it that EFA can change: the given layers."""

    def now() -> float:
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    marks: list[float] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_: marks.append(-now())))
            hooks.enter_context(layer.register_forward_hook(lambda *_: marks.append(now())))
        started = now()
        call()
        return now() - started, sum(marks)


def main(
    family: tyro.conf.Positional[Literal["sd15", "sdxl"]],
    device: str = "cpu",
    dtype: Literal["float32", "float16", "bfloat16"] = "bfloat16",
    size: int | None = None,
    steps: int = 2,
    pairs: int = 6,
) -> None:
    fair = full_size_pipeline(family, getattr(torch, dtype), device)
    stock = getattr(diffusers, fair.stock_class.__name__)(**fair.components, **fair.parameters)
    stock.set_progress_bar_config(disable=True)
    adapter = EFAAdapter.for_pipeline(fair, [RACE]).requires_grad_(False)
    fair.load_efa(adapter)
    options = {"height": size, "width": size, "num_inference_steps": steps, "output_type": "latent"}
    calls = {
        "stock": lambda: stock("a photo of a doctor", **options),
        "efa": lambda: fair("a photo of a doctor", **options),
    }

    weights = sum(
        p.nbytes for part in fair.components.values() if isinstance(part, torch.nn.Module) for p in part.parameters()
    )
    (stock_flops, stock_peak), (efa_flops, efa_peak) = (flops_and_peak_bytes(call, device) for call in calls.values())
    stock_peak, efa_peak = weights + stock_peak, weights + efa_peak + sum(p.nbytes for p in adapter.parameters())
    # Every call encodes the value's prompt once. That is spread over the steps, so few steps overstate its share.
    print(f"{family}, {dtype} on {device}, {torch.get_num_threads()} threads, {steps} guided steps")
    print(f"FLOPs: {stock_flops / 1e9:.0f} G stock, {efa_flops / stock_flops - 1:+.2%} with EFA")
    print(f"peak memory: {stock_peak / 2**30:.2f} GiB stock, {efa_peak / stock_peak - 1:+.2%} with EFA")

    layers = [fair.unet.get_submodule(layer.name) for layer in adapter.config.layers]
    times: dict[str, list[tuple[float, float]]] = {"stock": [], "efa": []}
    for pair in range(pairs):
        for name in ("stock", "efa") if pair % 2 else ("efa", "stock"):
            times[name].append(seconds(calls[name], layers, device))
    whole = statistics.median(total for total, _ in times["stock"])
    extra = [efa[0] / stock[0] - 1 for stock, efa in zip(*times.values(), strict=True)]
    spread = f"{min(extra):+.2%} to {max(extra):+.2%}"
    in_layers = statistics.median(efa[1] - stock[1] for stock, efa in zip(*times.values(), strict=True))
    print(f"wall time: {whole:.2f} s stock, {statistics.median(extra):+.2%} with EFA ({spread})")
    print(f"wall time added inside the steered layers: {in_layers / whole:+.2%} of the call")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
