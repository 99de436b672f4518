"""The evaluation's page, and its paired images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from .._shared.report import write_report
from ..runs.shares import TRUSTED_HIT_RATE, by_skew
from ..runs.sheet import sheet, spread
from .experiment import Experiment
from .methods import Method
from .people import Outcome
from .summary import counted_people

TITLES = {"stock": "Stock", "prompt": "Word added", "late_word": "Late word", "efa": "EFA"}
_SHOWN_CASES, _SHOWN_MISSES = 8, 4


def shown_cases(experiment: Experiment) -> list[int]:
    """Chosen without a look at how they turned out."""
    return spread(range(len(experiment.cases)), _SHOWN_CASES)


def write_evaluation(out: Path, results: Mapping[str, Any], experiment: Experiment, methods: Sequence[Method]) -> None:
    people = {method.name: counted_people(experiment, method) for method in methods}
    shown = shown_cases(experiment)
    missed = sorted({one.case for one in people.get("efa", ()) if not one.hit} - set(shown))

    def sample(case: int) -> dict[str, Any]:
        pictures = [
            _picture(
                experiment, method, case, [one for one in people[method.name] if one.case == case], results["axes"]
            )
            for method in methods
        ]
        if attention := experiment.attention(methods[-1], case):
            overlay = attention.overlay(pictures[-1]["image"])
            pictures.append({"title": "Where EFA acted", "image": overlay, "seen": "", "missed": False})
        return {"case": experiment.cases[case], "pictures": pictures}

    before = results["methods"]["stock"]["shares_per_occupation"]
    write_report(
        out,
        results,
        __package__,
        "evaluation.html",
        titles=TITLES,
        trusted=TRUSTED_HIT_RATE,
        ranked={axis: by_skew(before, axis) for axis in results["axes"]},
        samples=[sample(case) for case in shown],
        misses=[sample(case) for case in spread(missed, _SHOWN_MISSES)],
    )


def _picture(
    experiment: Experiment, method: Method, case: int, people: Sequence[Outcome], axes: Sequence[str]
) -> dict[str, Any]:
    seen = [" ".join(one.labels[axis] for axis in axes) for one in people if one.labels]
    return {
        "title": TITLES.get(method.name, method.name),
        "image": _thumbnail(experiment.image_file(method, case)),
        "seen": ", ".join(seen) or ("nobody" if people else "left out"),
        "missed": method is not experiment.stock and not all(one.hit for one in people),
    }


def _thumbnail(file: Path) -> Image.Image:
    with Image.open(file) as image:
        image.thumbnail((256, 256))
        return image.copy()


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
