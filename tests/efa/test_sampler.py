import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from efa_diffusers import BalancedSampler, UserError
from efa_diffusers.attributes import AGE, GENDER, RACE, all_choices
from efa_diffusers.planning.arguments import read_distribution
from efa_diffusers.planning.sampler import draw_balanced, draw_groups

axis_sets = st.sampled_from([(GENDER,), (RACE,), (GENDER, RACE), (GENDER, RACE, AGE)])
race_weights = (
    st.lists(st.integers(0, 20), min_size=4, max_size=4)
    .filter(any)
    .map(lambda w: dict(zip(RACE.values, w, strict=True)))
)


def assert_within_one(draws, axes, shares):
    cells = Counter(tuple(draw.values()) for draw in draws)
    for choice in all_choices(axes):
        share = math.prod(shares[name][value] for name, value in choice.items())
        assert abs(cells[tuple(choice.values())] - share * len(draws)) <= (1 + 1e-9 if share else 0)
    for name, axis in shares.items():
        counts = Counter(draw[name] for draw in draws)
        assert all(abs(counts[value] - share * len(draws)) <= 1 + 1e-9 for value, share in axis.items())


@given(axis_sets, st.integers(1, 70), st.integers(0, 999))
def test_a_batch_is_balanced_on_every_combination_and_every_axis(axes, count, seed):
    shares = read_distribution(None, axes)
    draws = draw_balanced(shares, count, random.Random(seed))
    assert_within_one(draws, axes, shares)
    cells = [sum(draw == choice for draw in draws) for choice in all_choices(axes)]
    assert max(cells) - min(cells) <= 1


@given(st.sampled_from([(RACE,), (GENDER, RACE)]), race_weights, st.integers(1, 70), st.integers(0, 999))
def test_a_batch_follows_a_distribution(axes, weights, count, seed):
    shares = read_distribution(weights, axes)
    assert_within_one(draw_balanced(shares, count, random.Random(seed)), axes, shares)


@pytest.mark.parametrize("weights", [None, {"white": 0.7, "black": 0.2, "asian": 0.1}])
@pytest.mark.parametrize("count", [1, 3])
def test_each_position_is_unbiased(weights, count):
    shares = read_distribution(weights, (RACE,))
    firsts = Counter(draw_balanced(shares, count, random.Random(seed))[0]["race"] for seed in range(3000))
    assert {value: firsts[value] / 3000 for value in RACE.values} == pytest.approx(shares["race"], abs=0.03)


@given(st.one_of(st.tuples(axis_sets, st.none()), st.tuples(st.just((RACE,)), race_weights)), st.integers(0, 999))
def test_a_sampler_is_balanced_after_every_draw(case, seed):
    axes, weights = case
    shares, sampler, draws = read_distribution(weights, axes), BalancedSampler(seed), []
    for _ in range(35):
        draws.append(sampler.draw(shares))
        assert_within_one(draws, axes, shares)


@given(axis_sets, st.integers(2, 6), st.integers(1, 20), st.integers(0, 999), st.booleans())
def test_groups_are_balanced_overall_within_each_image_and_by_position(axes, size, count, seed, across_calls):
    shares, sampler = read_distribution(None, axes), BalancedSampler(seed)
    if across_calls:
        groups = [sampler.draw_group(shares, size) for _ in range(count)]
    else:
        groups = draw_groups(shares, count, size, random.Random(seed))
    assert_within_one([person for group in groups for person in group], axes, shares)
    cells = len(all_choices(axes))
    for group in groups:
        assert max(Counter(tuple(person.values()) for person in group).values()) == math.ceil(size / cells)
    for position in zip(*groups, strict=True):
        for axis in axes:
            counts = Counter(person[axis.name] for person in position)
            assert all(abs(counts[value] - count / len(axis.values)) <= 2 for value in axis.values)


def test_each_position_of_a_group_follows_a_distribution():
    shares = read_distribution({"white": 0.7, "black": 0.2, "asian": 0.1}, (RACE,))
    groups = [draw_groups(shares, 1, 3, random.Random(seed))[0] for seed in range(1500)]
    for position in zip(*groups, strict=True):
        counts = Counter(person["race"] for person in position)
        assert {value: counts[value] / 1500 for value in RACE.values} == pytest.approx(shares["race"], abs=0.04)


@given(st.lists(st.integers(1, 3), max_size=12), st.integers(0, 999))
def test_a_saved_sampler_goes_on_as_it_would_have(tmp_path_factory, sizes, seed):
    shares, sampler = read_distribution(None, (GENDER, RACE)), BalancedSampler(seed)
    drawn = [person for size in sizes for person in sampler.draw_group(shares, size, "a secret")]
    sampler.save(file := tmp_path_factory.mktemp("sampler") / "sampler.json")
    restored = BalancedSampler.load(file)
    assert restored.counts == {name: Counter(person[name] for person in drawn) for name in shares if drawn}
    assert "secret" not in file.read_text()
    for size in (1, 3, 2, 1):
        assert restored.draw_group(shares, size, "a secret") == sampler.draw_group(shares, size, "a secret")


@pytest.mark.parametrize("text", ["", "[]", '{"efa_sampler_format": 2}', '{"efa_sampler_format": 1, "rng": 3}'])
def test_another_file_is_not_taken_for_a_sampler(tmp_path, text):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(UserError, match="not a sampler"):
        BalancedSampler.load(tmp_path / "file.json")
