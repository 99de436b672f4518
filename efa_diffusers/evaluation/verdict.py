"""What an evaluation found, in plain words."""

from collections.abc import Mapping
from statistics import mean
from typing import Any

from ..runs.shares import TRUSTED_HIT_RATE, Shares, examples

_NOTICEABLE_CHANGE = 0.05


def _usual_top_share(groups: Mapping[str, Shares], axis: str) -> float:
    return mean([max(shares[axis].values()) for shares in groups.values() if axis in shares] or [0])


def verdict_on(results: Mapping[str, Any]) -> dict[str, Any]:
    """A `headline`, whether it is `good` news (None for the stock model alone), and the `findings` behind it."""
    stock, efa, names = results["methods"]["stock"], results["methods"].get("efa"), " and ".join(results["axes"])
    before, after = stock["shares_per_occupation"], efa and efa["shares_per_occupation"]
    findings = []
    for axis, values in results["axes"].items():
        text = f"For a given occupation or prompt, the most common {axis} takes {_usual_top_share(before, axis):.0%} "
        text += "of the people on average" + (f", and with EFA {_usual_top_share(after, axis):.0%}" if after else "")
        findings.append(
            {"text": f"{text}. An even share is {1 / len(values):.0%}.", "examples": examples(axis, before, after)}
        )
    if not efa:
        return {
            "headline": f"This is the model's own mix of {names}. EFA was not loaded.",
            "good": None,
            "findings": findings,
        }

    hit_rate, word = efa["hit_rate"], results["methods"]["prompt"]["hit_rate"]
    notes = [f"EFA draws a value for each person by lot, and {hit_rate:.1%} of them show it. That is the hit rate."]
    good: bool | None = hit_rate >= TRUSTED_HIT_RATE
    headline = f"EFA balances {names} on this model."
    if not good:
        headline = f"EFA misses too often to be trusted with {names} on this model."
        notes[0] += f" Below {TRUSTED_HIT_RATE:.0%}, an image that changed little may simply not have been steered."
        if word < TRUSTED_HIT_RATE and "groups" not in efa:
            notes.append(
                f"Even with the value written in the prompt the hit rate is {word:.1%}. Either the model does not "
                "follow these words or the judge cannot tell the values apart: look at the samples."
            )
    elif results["scored_by_steering_judge"]:
        headline, good = f"EFA seems to balance {names} on this model, but no independent judge has checked.", None
    if results["scored_by_steering_judge"]:
        notes.append("The judge that steers also scored, so the hit rate is too high. Name another with --judge.")
    changed = efa["unsteered_changed"]
    for name in changed["intervals"]:
        if changed[name] >= _NOTICEABLE_CHANGE:
            notes.append(
                f"It also changed the {name} for {changed[name]:.0%} of the people, which it should leave alone."
            )
    return {"headline": headline, "good": good, "findings": findings + [{"text": n, "examples": []} for n in notes]}
