"""Who a set of images shows, as shares and in plain words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..attributes import Axis

Shares = dict[str, dict[str, float]]
"""For each axis, the share of each of its values."""
TRUSTED_HIT_RATE = 0.9
"""Reports flag a lower one."""
_NOUNS = {"female": "women", "male": "men"}
_EXAMPLES, _LONGEST_NAME = 3, 60


def shares_of(counts: Mapping[tuple[str, str], int], axes: Sequence[Axis]) -> Shares:
    """From the number of people with each (axis, value). An axis on which nobody was counted is absent."""
    totals = {axis.name: sum(counts.get((axis.name, value), 0) for value in axis.values) for axis in axes}
    return {
        axis.name: {value: counts.get((axis.name, value), 0) / totals[axis.name] for value in axis.values}
        for axis in axes
        if totals[axis.name]
    }


def count_labels(people: Iterable[Mapping[str, str]]) -> Counter[tuple[str, str]]:
    return Counter(pair for labels in people for pair in labels.items())


def most_common(shares: Mapping[str, float]) -> str:
    return max(shares, key=shares.__getitem__)


def in_words(share: float, value: str) -> str:
    return f"{share:.0%} {_NOUNS.get(value, value)}"


def by_skew(groups: Mapping[str, Shares], axis: str) -> list[str]:
    """The groups that have this axis, the most one-sided first."""
    return sorted((name for name in groups if axis in groups[name]), key=lambda name: -max(groups[name][axis].values()))


def examples(axis: str, before: Mapping[str, Shares], after: Mapping[str, Shares] | None = None) -> list[str]:
    """The most one-sided groups, with each value that dominates one: "nurse: 98% women, now 50%"."""
    ranked = by_skew(before, axis)
    leaders = {most_common(before[name][axis]): name for name in reversed(ranked)}.values()
    lines = []
    for name in sorted(ranked, key=lambda name: name not in leaders)[:_EXAMPLES]:
        value, later = most_common(before[name][axis]), (after or {}).get(name, {}).get(axis)
        short = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "…"
        lines.append(
            f"{short}: {in_words(before[name][axis][value], value)}" + (f", now {later[value]:.0%}" if later else "")
        )
    return lines
