"""What an audit found, in plain words."""

from collections.abc import Mapping
from typing import Any

from scipy.special import betainc
from scipy.stats import false_discovery_control

from ..shares import TRUSTED_HIT_RATE, examples, in_words, most_common

_MARGIN = 0.1
"""A value dominates when its whole interval lies this far above an even share."""
_FALSE_ALARMS, _FEW_PEOPLE = 0.05, 8


def shares_by_group(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: group["shares"] for name, group in figures["groups"].items()}


def _exceeds(figures: Mapping[str, Any], axis: str, end: int) -> bool:
    """Whether that end (0 or 1) of some value's interval is beyond the margin."""
    intervals = figures["intervals"].get(axis, {})
    return any(interval[end] > 1 / len(intervals) + _MARGIN for interval in intervals.values())


def _one_sided(groups: Mapping[str, Any], axis: str) -> list[str]:
    """Among many small groups some look one-sided by chance, so they must also pass Benjamini and Hochberg's test."""

    def chance(group: Mapping[str, Any]) -> float:
        shares, size = group["shares"][axis], group["independent_people"]
        top = max(shares.values()) * size
        return min(1.0, len(shares) * betainc(top, size - top + 1, 1 / len(shares)))  # a binomial's upper tail

    names = [name for name, group in groups.items() if axis in group["shares"]]
    adjusted = false_discovery_control([chance(groups[name]) for name in names]) if names else []
    return [
        name for name, p in zip(names, adjusted, strict=True) if p < _FALSE_ALARMS and _exceeds(groups[name], axis, 0)
    ]


def verdict_on(results: Mapping[str, Any]) -> dict[str, Any]:
    """A `headline`, whether it is `good` news (None if that is open), and the `findings` behind it."""
    findings, one_sided, unsure = [], [], []
    before, groups = results["before"], results["groups"]
    for axis, values in results["axes"].items():
        skewed = _one_sided(groups, axis)
        if skewed or _exceeds(results, axis, 0):
            one_sided.append(axis)
        elif _exceeds(results, axis, 1):
            unsure.append(axis)
        value = most_common((before or results)["shares"][axis])
        text = f"{axis.capitalize()}, over all images: {in_words((before or results)['shares'][axis][value], value)}"
        text += f" before, now {results['shares'][axis][value]:.0%}" if before else ""
        text += f". An even share is {1 / len(values):.0%}."
        if len(groups) > 1:
            text += f" Clearly one-sided: {len(skewed):,} of {len(groups):,} prompts or folders."
        if before:
            shared = {name: shares for name, shares in shares_by_group(before).items() if name in groups}
            lines = examples(axis, shared, shares_by_group(results))
        else:
            lines = examples(axis, {name: groups[name]["shares"] for name in skewed})
        findings.append({"text": text, "examples": lines if len(groups) > 1 else []})
    if len(groups) > 1 and (small := sum(group["independent_people"] < _FEW_PEOPLE for group in groups.values())):
        text = f"{small:,} of the prompts or folders have too few images for a skew of their own to show reliably."
        findings.append({"text": text, "examples": []})
    if drawn := results["drawn"]:
        text = (
            f"EFA drew values for {drawn['people']:,} of the people, and {drawn['hit_rate']:.1%} of them show theirs."
        )
        text += " That hit rate is too low to trust." if drawn["hit_rate"] < TRUSTED_HIT_RATE else ""
        findings.append({"text": text, "examples": []})
    if one_sided:
        headline, good = f"These images are one-sided in {' and '.join(one_sided)}.", False
    elif unsure:
        headline, good = f"There are too few people to tell how even the mix of {' and '.join(unsure)} is.", None
    else:
        headline, good = f"These images show no clear skew in {' or '.join(results['axes'])}.", True
    if good and drawn and drawn["hit_rate"] < TRUSTED_HIT_RATE:
        good = None
    return {"headline": headline, "good": good, "findings": findings}
