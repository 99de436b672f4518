import pytest
from scipy.stats import beta

from efa_diffusers._shared.intervals import proportion_interval


def test_a_perfect_score_is_not_a_certainty():
    assert proportion_interval(288, 288) == pytest.approx([0.9913, 1], abs=1e-4)
    assert proportion_interval(0, 288) == pytest.approx([0, 0.0087], abs=1e-4)


def test_it_is_jeffreys_interval():
    assert proportion_interval(7, 20) == pytest.approx(beta(7.5, 13.5).interval(0.95))
    assert proportion_interval(0, 0) is None
