"""HeadFair's cost beside stock ViT-B/16, and the throughput of a model from `headfair train --speedup`.

python examples/benchmarks/headfair_speed.py [--fast runs/headfair/skewed-0/fast]
"""

import copy
import statistics
import time
from itertools import product
from pathlib import Path

import timm
import torch
import tyro
from markdown_tables import markdown
from operations import count_flops

import vit_headfair

SIZES = {112: 8, 224: 2}
"""Each side, with a batch of about the same work."""


@torch.inference_mode()
def time_ratios(models: list[torch.nn.Module], images: torch.Tensor, rounds: int) -> list[float]:
    """Each model's time over the first one's: the median of rounds in which they take turns."""

    def seconds(model: torch.nn.Module) -> float:
        started = time.perf_counter()
        model(images).cpu()
        return time.perf_counter() - started

    times = [[seconds(model) for model in models] for _ in range(rounds + 1)][1:]
    return [statistics.median(turn[index] / turn[0] for turn in times) for index in range(len(models))]


def main(fast: Path | None = None, device: str = "cpu", batch_factor: int = 1, rounds: int = 15) -> None:
    rows = []
    for (size, batch), dtype in product(SIZES.items(), (torch.float32, torch.bfloat16)):
        with torch.device(device):
            stock = timm.create_model("vit_base_patch16_224", img_size=size, num_classes=2).eval()
        models = [stock, vit_headfair.wrap(stock), copy.deepcopy(stock)]  # the copy shows how far chance moves a ratio
        models += [vit_headfair.load(fast, img_size=size)] if fast else []
        models = [model.to(device, dtype).requires_grad_(False) for model in models]
        images = torch.randn(batch * batch_factor, 3, size, size, device=device, dtype=dtype)
        flops = [count_flops(lambda model=model, images=images: model(images[:1])) for model in models[:2]]
        one, many = time_ratios(models, images[:1], 4 * rounds), time_ratios(models, images, rounds)
        added = [f"{one[index] - 1:+.1%} / {many[index] - 1:+.1%}" for index in (1, 2)]
        speedup = f"{1 / one[3]:.2f}× / {1 / many[3]:.2f}×" if fast else "–"
        setting = f"{size} px, {str(dtype)[6:]}, batch 1 / {len(images)}"
        rows.append([setting, f"{flops[1] / flops[0] - 1:+.2%}", *added, speedup])
    headings = ["", "FLOPs", "Time", "Time of a copy of stock", "Speed-up"]
    print(f"{torch.get_num_threads()} threads on {device}\n\n{markdown(headings, rows)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
