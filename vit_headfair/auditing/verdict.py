"""What an audit's figures come to, in plain words, and whether they keep the bounds that were set."""

from collections.abc import Mapping
from itertools import groupby
from math import hypot
from statistics import NormalDist
from typing import Any

from ..settings import Bounds

Results = Mapping[str, Any]
_BOUNDS = {
    "min_worst_group": ("worst_group_accuracy", "Worst-group accuracy"),
    "max_equalized_odds_gap": ("equalized_odds_gap", "The equalised-odds gap"),
    "max_demographic_parity_gap": ("demographic_parity_gap", "The demographic-parity gap"),
}


def check_bounds(results: Results, bounds: Bounds) -> list[dict[str, Any]]:
    """A figure that cannot be measured keeps no bound."""
    checks = []
    for option, (key, name) in _BOUNDS.items():
        if (limit := getattr(bounds, option)) is None:
            continue
        is_floor, value = option.startswith("min"), results[key]
        if value is not None and is_floor:  # a cell too small to rank can still be too bad for chance
            small = [cell for cell in results["cells"] if cell["count"] and cell["accuracy_interval"][1] < limit]
            value = min([value, *(cell["accuracy"] for cell in small)])
        elif value is not None:
            value = max(gaps[key] for gaps in results["gaps"].values() if gaps[key] is not None)
        passed = value is not None and (value >= limit - 1e-12 if is_floor else value <= limit + 1e-12)
        state = "cannot be measured" if value is None else f"is {value:.1%}"
        text = f"{name} {state}, and must be at {'least' if is_floor else 'most'} {limit:.1%}."
        checks.append({"bound": option, "limit": limit, "value": value, "passed": passed, "text": text})
    return checks


def verdict(results: Results) -> dict[str, Any]:
    """An `outcome`, a `headline`, and the `details` behind it."""
    details = [f"Overall, {_ranged(results, 'accuracy')} of its answers are right."]
    if "slices" in results:
        details += map(_slice, results["slices"]) if results["slices"] else ["Its mistakes form no slice of their own."]
        headline = "No groups were given, so this shows where the model fails, and not whether it is fair."
        return {"outcome": "unknown", "headline": headline, "details": details + _overall_fall(results)}
    ranked, filled, worst = results["ranked_cells"], results["filled_cells"], results["worst_cell"]
    disparity = _clearest_disparity(results)
    if results["worst_group_accuracy"] is None:
        outcome, headline = "unknown", "There are too few rows to say which group the model serves worst."
    else:
        details.append(f"It does worst on {_cell(worst)}: {_ranged(worst, 'accuracy')} of {worst['count']:,} rows.")
        outcome, headline = "even", "No difference between the groups is larger than chance, on these rows."
        if disparity:
            outcome, headline = "uneven", "The model serves some groups clearly worse than others."
        elif len({cell["group"] for cell in results["cells"] if cell["status"] == "ranked"}) < 2:
            outcome, headline = "unknown", "Only one group has enough rows, so no groups can be compared."
    if disparity:
        low, high = disparity
        details.append(
            f"The clearest gap: {low['accuracy']:.1%} on {_cell(low)}, and {high['accuracy']:.1%} on {_cell(high)}."
        )
    if "difference" in results:
        change = results["difference"]
        if change["worst_group_accuracy"] is not None:
            outcome, headline = _change(results)
        details += _overall_fall(results)
    if ranked < filled:
        details.append(
            f"Only {ranked} of {filled} label × group cells have the {results['min_cell']} rows that ranking takes."
        )
    headline += " The groups are model-labelled." * bool(results.get("model_labelled"))
    return {"outcome": outcome, "headline": headline, "details": details}


def _overall_fall(results: Results) -> list[str]:
    has_fallen = "difference" in results and results["difference"]["accuracy_interval"][1] < 0
    return [f"Overall accuracy fell by {_points(results['difference'], 'accuracy', -1)}."] if has_fallen else []


def _slice(found: Results) -> str:
    rows = "rows" if found["label"] is None else f"“{found['label']}” rows"
    before = "" if found["accuracy_before"] is None else f" (before, {found['accuracy_before']:.1%})"
    traits = [f"{each['trait']} ({each['share']:.0%} against {each['share_of_rest']:.0%})" for each in found["traits"]]
    return (
        f"On a slice of {found['count']:,} of the {found['of']:,} {rows}, {found['accuracy']:.1%} are right{before}, "
        f"against {found['accuracy_of_rest']:.1%} on the rest. "
        + (f"It more often has {', '.join(traits)}." if traits else "No column or colour sets it apart.")
    )


def _change(results: Results) -> tuple[str, str]:
    key, change = "worst_group_accuracy", results["difference"]
    (low, high), move = change[f"{key}_interval"], f"from {results['before'][key]:.1%} to {results[key]:.1%}"
    if low > 0:
        return (
            "better",
            f"The worst-served group is better off: its accuracy rose {move}, by {_points(change, key, 1)}.",
        )
    if change[key] < 0:
        chance = ", which may be chance" * (high >= 0)
        return (
            "worse",
            f"The worst-served group is worse off: its accuracy fell {move}, by {_points(change, key, -1)}{chance}.",
        )
    return (
        "unchanged",
        f"There is no clear gain: the worst-served group's accuracy went {move}, which is within chance.",
    )


def _clearest_disparity(results: Results) -> tuple[Results, Results] | None:
    """Two groups' cells of one label, if they differ by more than the luckiest of all such pairs would."""
    ranked = (cell for cell in results["cells"] if cell["status"] == "ranked")
    rows = [list(cells) for _, cells in groupby(ranked, lambda cell: cell["label"])]
    pairs = [(cell, max(row, key=lambda each: each["accuracy_interval"][0])) for row in rows for cell in row]

    def surprise(pair: tuple[Results, Results]) -> float:
        low, high = pair
        margins = low["accuracy_interval"][1] - low["accuracy"], high["accuracy"] - high["accuracy_interval"][0]
        return 1.96 * (high["accuracy"] - low["accuracy"]) / (hypot(*margins) or 1)

    if not (comparisons := sum(len(row) * (len(row) - 1) // 2 for row in rows)):
        return None
    clearest = max(pairs, key=surprise)
    return clearest if surprise(clearest) > NormalDist().inv_cdf(1 - 0.025 / comparisons) else None


def _cell(cell: Results) -> str:
    return f"“{cell['label']}” in the group “{cell['group']}”"


def _ranged(figures: Results, key: str) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(figures[key], *figures[f"{key}_interval"])


def _points(change: Results, key: str, sign: int) -> str:
    low, high = sorted(sign * 100 * end for end in change[f"{key}_interval"])
    return f"{sign * 100 * change[key]:.1f} points ({low:.1f} to {high:.1f})"
