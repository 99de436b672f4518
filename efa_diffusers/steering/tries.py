"""When repainting starts, how hard it pushes, and how much it may skip, at each try."""

import math
from dataclasses import dataclass, replace

_FEWEST_PREDICTIONS = 3


@dataclass(frozen=True)
class Try:
    """Its moments are shares of signal in the latents' variance. A step's number would not suit other schedules."""

    signal: float
    """Where it starts."""
    weight: float = 1.0
    guided_until: float = 0.3
    """From here on the person is settled, and the first pass's guidance does for half the work."""
    earlier_for_more_axes: bool = False
    """The more axes must change, the less likely a late start is to do."""
    every: int = 1
    """The denoiser runs in about one of so many steps."""
    everybody: bool = False
    """Those who already show their values are repainted too."""

    def rests(self, steps: range) -> frozenset[int]:
        """The steps that it skips. Never the first, nor the last, which gives the detail."""
        gaps = max(_FEWEST_PREDICTIONS, math.ceil(len(steps) / self.every)) - 1
        return frozenset(steps) - {steps[turn * (len(steps) - 1) // gaps] for turn in range(gaps + 1)}


TRIES = (Try(0.05, earlier_for_more_axes=True), Try(0.012, 1.5), Try(0.004, 2.0))
"""A later start keeps more of the picture. Before the last one, the layout itself is still being decided."""
FLOW_TRIES = (Try(0.013), Try(0.004, 1.5), Try(0.0, 2.0))
"""Flow-matching models settle a person sooner. A later start leaves a skin tone between the old one and the new."""
GROUP_TRIES = tuple(replace(each, every=every) for each, every in zip(FLOW_TRIES, (4, 2, 1), strict=True))
"""Each wording takes predictions of its own, so a group's start early enough to be seldom repeated, and skip steps.

Handing the later steps to one prediction from the plain prompt is no cheaper, and it turns people back.
"""
