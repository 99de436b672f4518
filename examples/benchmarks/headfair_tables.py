"""HeadFair beside the usual debiasing methods, on three tasks. Run it again to resume.

    python examples/benchmarks/headfair_tables.py path/to/UTKFace runs/headfair

Every method gets the same rows and group labels, and chooses its settings on the validation rows. Methods that train
the backbone get the LoRA, and the number of steps, that HeadFair had.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from headfair_methods import Trial
from headfair_tasks import load_task
from markdown_tables import markdown

import vit_headfair

TASKS = ("skewed", "age", "scenes")
RANKED_ROWS, RESAMPLES = 50, 2000


def resampled(right: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """[1 + resamples, seeds, cells] accuracies, the measured ones first. Every method gets the same resamples."""
    rng, by_cell = np.random.default_rng(0), []
    for cell in np.flatnonzero(np.bincount(cells) >= RANKED_ROWS):
        rows = right[:, cells == cell]
        counts = rng.multinomial(rows.shape[1], np.full(rows.shape[1], 1 / rows.shape[1]), RESAMPLES)
        by_cell.append(np.vstack([np.ones(rows.shape[1]), counts]) @ rows.T / rows.shape[1])
    return 100 * np.stack(by_cell, -1)


def figures(folders: list[Path], name: str) -> pd.DataFrame | None:
    """The worst and the mean cell, averaged over seeds, as measured (row 0) and in each resample of the test images."""
    if not folders or not all((folder / f"{name}.json").exists() for folder in folders):
        return None
    right = np.array([json.loads((folder / f"{name}.json").read_bytes())["right"] for folder in folders])
    accuracies = resampled(right, np.load(folders[0] / "cells.npy"))
    return pd.DataFrame({"worst": accuracies.min(2).mean(1), "mean": accuracies.mean((1, 2))})


def compared(own: pd.DataFrame | None, ours: pd.DataFrame | None, measure: str) -> str:
    if own is None or ours is None:
        return "–"
    lead = ours[measure] - own[measure]
    low, high = lead[1:].quantile([0.025, 0.975])
    return f"{own[measure][0]:.1f}" + ("" if own is ours else f"; {lead[0]:+.1f} ({low:+.1f} to {high:+.1f})")


def table(out: Path, names: list[str], measure: str) -> str:
    results = {name: {task: figures(sorted(out.glob(f"{task}-*")), name) for task in TASKS} for name in names}
    for own in results.values():
        own["mean"] = None if any(each is None for each in own.values()) else sum(own.values()) / len(TASKS)
    ours = results["HeadFair"]
    rows = [[name, *(compared(own[task], ours[task], measure) for task in ours)] for name, own in results.items()]
    return markdown(["Method", *ours], rows)


def main(
    utkface: Path,
    out: Path,
    /,
    model: str = "vit_b16_headfair",
    img_size: int = 112,
    runs: tuple[str, ...] = ("skewed-0", "skewed-1", "skewed-2", "age-0", "scenes-0"),
    skip: tuple[str, ...] = (),
) -> None:
    """`runs` are TASK-SEED pairs. Only the skewed task, whose test images are fixed, can have several seeds."""
    backbone = vit_headfair.load(model, img_size=img_size)
    for run in runs:
        task, seed = run.split("-")
        (out / run).mkdir(parents=True, exist_ok=True)
        trial = Trial(
            backbone=backbone,
            examples=load_task(task, int(seed), utkface, out / run, img_size),
            settings=vit_headfair.TrainSettings(seed=int(seed)),
            folder=out / run,
            feature_file=out / "features.safetensors",
        )
        np.save(out / run / "cells.npy", trial.test.cells)
        for name in [*trial.methods(), *trial.variants()]:
            if name not in skip:
                print(
                    run, name, {key: value for key, value in trial.result(name).items() if key != "right"}, flush=True
                )
    text = (
        "Each entry is a percentage; then HeadFair's lead over it, with a paired 95% interval.\n\n"
        f"Worst cell\n\n{table(out, list(trial.methods()), 'worst')}\n"
        f"Mean over cells\n\n{table(out, list(trial.methods()), 'mean')}\n"
        f"Worst cell, with a part changed\n\n{table(out, ['HeadFair', *trial.variants()], 'worst')}"
    )
    (out / "tables.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
