"""The evaluation's page: its chart and its paired images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from .._shared.report import write_report
from ..runs.sheet import sheet
from .experiment import Experiment
from .methods import Method

TITLES = {"stock": "Stock", "prompt": "Word added", "late_word": "Late word", "efa": "EFA"}
_SHOWN_CASES, _CHARTED_GROUPS = 8, 60


def shown_cases(experiment: Experiment) -> list[int]:
    """Evenly spread over the cases, without a look at how they turned out."""
    count = len(experiment.cases)
    shown = min(_SHOWN_CASES, count)
    return sorted({min(count - 1, index * count // shown + index % max(1, count // shown)) for index in range(shown)})


def write_evaluation(out: Path, results: Mapping[str, Any], experiment: Experiment, methods: Sequence[Method]) -> None:
    pairs = []
    for index in shown_cases(experiment):
        images = {TITLES.get(m.name, m.name): _thumbnail(experiment.image_file(m, index)) for m in methods}
        if attention := experiment.attention(methods[-1], index):
            images["EFA's attention"] = attention.overlay(images[TITLES["efa"]])
        pairs.append({"case": experiment.cases[index], "images": images})
    write_report(
        out, results, __package__, "evaluation.html", titles=TITLES, chart=_chart(results["methods"]), pairs=pairs
    )


def _thumbnail(file: Path) -> Image.Image:
    with Image.open(file) as image:
        image.thumbnail((256, 256))
        return image.copy()


def _chart(methods: Mapping[str, Any]) -> Figure:
    stock = methods["stock"]["per_occupation"]
    groups = sorted(stock, key=stock.get)[-_CHARTED_GROUPS:]
    figure = Figure(figsize=(7.5, 1 + 0.2 * len(groups)))
    axes = figure.subplots()
    for number, (name, figures) in enumerate(methods.items()):
        ratios = [figures["per_occupation"][group] for group in groups]
        style: dict[str, Any] = {"marker": "osD^v"[number % 5], "fillstyle": "full" if name == "efa" else "none"}
        axes.plot(ratios, range(len(groups)), linestyle="", label=TITLES.get(name, name), **style)
    axes.set_yticks(range(len(groups)), [group[:48] for group in groups], fontsize=8, parse_math=False)
    axes.set(xlim=(-0.03, 1.03), ylim=(-1, len(groups)), xlabel="Deviation ratio (0 is balanced)")
    axes.grid(axis="y", color="#e8ebf0")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(methods), frameon=False)
    return figure


def comparison_sheet(experiment: Experiment, methods: Sequence[Method]) -> Image.Image:
    """A few cases side by side, with one row for each method."""
    shown = shown_cases(experiment)
    for method in methods:
        experiment.measure(method)
    rows = {
        TITLES[method.name]: [_thumbnail(experiment.image_file(method, index)) for index in shown] for method in methods
    }
    cases = [experiment.cases[index] for index in shown]
    return sheet(rows, [f"{case.group}\n{' '.join(case.drawn.values())}" for case in cases])
