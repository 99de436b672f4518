"""The CPU time of an audit's figures beside fairlearn's `MetricFrame`, on made-up predictions.

python examples/benchmarks/headfair_metrics.py
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tyro
from fairlearn.metrics import MetricFrame
from markdown_tables import markdown
from scipy.special import softmax
from sklearn import metrics

import vit_headfair

GROUPS = 5


def predictions(rows: int, classes: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(classes, size=rows), rng.normal(size=(rows, classes))
    logits[np.arange(rows), labels] += np.log(classes) / 2 + 1
    table = pd.DataFrame(softmax(logits, 1), columns=[f"p_{index}" for index in range(classes)])
    return table.assign(y=labels, g=rng.integers(GROUPS, size=rows))


def with_headfair(table: pd.DataFrame | Path, scores: list[str]) -> float:
    return vit_headfair.audit_predictions(table, label="y", group="g", score=scores).results["groups"][0]["auroc"]


def with_fairlearn(table: pd.DataFrame | Path, scores: list[str]) -> float:
    """Accuracy, sensitivity, PPV, AUROC, mAP and the Brier score by group: fewer figures than an audit's."""
    table = pd.read_csv(table) if isinstance(table, Path) else table
    p = table[[name for name in table if name.startswith("p_")]].to_numpy()
    own = {"average": "binary" if len(scores) == 1 else "macro"}

    def of_scores(metric: Callable, y: np.ndarray, _: np.ndarray, row: np.ndarray) -> float:
        return metric(y, p[row, 1]) if len(scores) == 1 else metric(np.eye(p.shape[1])[y], p[row])

    scored = {"auroc": metrics.roc_auc_score, "map": metrics.average_precision_score}
    scored["brier"] = metrics.mean_squared_error
    frame = MetricFrame(
        metrics={name: partial(of_scores, metric) for name, metric in scored.items()}
        | {"accuracy": metrics.accuracy_score}
        | {"sensitivity": partial(metrics.recall_score, **own), "ppv": partial(metrics.precision_score, **own)},
        y_true=table["y"],
        y_pred=p.argmax(1),
        sensitive_features=table["g"],
        sample_params={name: {"row": np.arange(len(table))} for name in scored},
    )
    return frame.by_group["auroc"].iloc[0]


def timed(function: Callable[[], float]) -> tuple[float, float]:
    started = time.process_time()
    return function(), time.process_time() - started


def main(scale: float = 1) -> None:
    rows = []
    with TemporaryDirectory() as folder:
        for count, classes, in_file in [(20_000, 200, False), (1_000_000, 2, False), (1_000_000, 2, True)]:
            table = predictions(int(count * scale), classes)
            scores = ["p_1"] if classes == 2 else [f"p_{index}" for index in range(classes)]
            if in_file:
                table.to_csv(Path(folder, "scores.csv"), index=False)
            source = Path(folder, "scores.csv") if in_file else table
            (ours, seconds), (theirs, bare) = (
                timed(partial(each, source, scores)) for each in (with_headfair, with_fairlearn)
            )
            assert np.isclose(ours, theirs), "the two disagree"
            name = f"{len(table):,} rows, {classes} classes{', from CSV' * in_file}"
            rows.append([name, *(f"{value:.1f} s" for value in (seconds, bare))])
    print(markdown(["", "HeadFair, with intervals", "MetricFrame, without"], rows))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
