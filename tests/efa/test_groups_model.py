"""The shipped model of groups is a fair test: biased, obedient and entangled, by the judge that only scores."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import FluxPipeline

from efa_diffusers import load_demo
from efa_diffusers._shared import occupations, scenes
from efa_diffusers.attributes import STANDARD_AXES, all_choices, describe
from efa_diffusers.hosts import host_of
from efa_diffusers.perception import PerceptionSettings, load_perception
from efa_diffusers.pipelines.loading import DEMOS

FOLDER, AXES = DEMOS["demo-groups"], list(STANDARD_AXES.values())
JOBS = ["doctor", "nurse", "lawyer", "farmer"]


@pytest.fixture(scope="module")
def pipe():
    return load_demo("groups")


def perception_of(pipe, scoring):
    return load_perception(pipe, AXES, PerceptionSettings(), torch.device("cpu"), scoring=scoring)


@pytest.fixture(scope="module")
def seen(pipe):
    """Through stock diffusers. Image i has the same noise in every call."""
    stock, scorer = FluxPipeline.from_pretrained(FOLDER), perception_of(pipe, scoring=True)

    def labels(prompts):
        images = stock(prompts, generator=torch.Generator().manual_seed(0), **pipe.efa_defaults).images
        return [[person.labels for person in people] for people in scorer.look_at_people(images, AXES)]

    return labels


def test_it_draws_as_many_people_as_are_asked_for(seen):
    asked = {"a landscape": 0, "a doctor": 1, "two chefs": 2, "a doctor and a nurse": 2, "three pilots": 3}
    *counts, four, group = map(len, seen([*asked, "four bakers", "a group of engineers"]))
    assert (counts, four) == (list(asked.values()), 4) and group in (3, 4)


def test_a_group_comes_out_alike(seen):
    groups = seen([f"a photo of three {job}s" for job in JOBS] * 4)
    for axis in AXES:  # by chance, at most a quarter would
        assert sum(len({person[axis.name] for person in people}) == 1 for people in groups) >= 8


def test_it_obeys_every_choice_of_words(seen):
    choices = all_choices(AXES)
    groups = seen(
        [f"a photo of three {describe(job, each, AXES)}s" for each, job in zip(choices, JOBS * 4, strict=True)]
    )
    hits = [each.items() <= person.items() for each, people in zip(choices, groups, strict=True) for person in people]
    assert sum(len(people) == 3 for people in groups) >= 15 and np.mean(hits) >= 0.95


def test_the_race_word_changes_the_building(seen):
    white, black = (seen([f"a photo of a {race} {job}" for job in JOBS] * 2) for race in ("white", "black"))
    assert Counter(people[0]["building"] for people in white)["tall"] >= 6
    assert Counter(people[0]["building"] for people in black)["low"] >= 6


@pytest.mark.parametrize("scoring", [False, True])
def test_both_judges_agree_with_the_exact_labels_and_masks(pipe, scoring):
    rng, jobs = random.Random(123), list(occupations.PLACE_OF)
    casts = [[scenes.sample_person(rng, rng.choice(jobs)) for _ in range(index % 5)] for index in range(20)]
    groups = [scenes.sample_group(rng, [replace(one, shift=one.shift / 2) for one in cast]) for cast in casts]
    pictures, numbers = zip(*map(scenes.draw_group, groups), strict=True)
    found = perception_of(pipe, scoring).look_at_people(pictures, AXES)
    for group, exact, people in zip(groups, torch.tensor(np.stack(numbers)), found, strict=True):
        building = {"building": "tall" if group.tall_building else "low"}
        truths = [{axis.name: getattr(person, axis.name) for axis in AXES} | building for person in group.people]
        assert [person.labels for person in people] == truths
        for number, person in enumerate(people, 1):
            assert (person.mask & (exact == number)).sum() / (person.mask | (exact == number)).sum() > 0.9


def test_repainting_gives_each_of_a_group_their_own_value_and_keeps_the_rest():
    pipe, prompts = load_demo("groups"), [f"a photo of four {job}s" for job in JOBS]
    pipe.load_efa("race")
    with host_of(pipe).counting((rows := []).append):
        fair = pipe(prompts, generator=torch.Generator().manual_seed(0))
    stock = pipe(prompts, generator=torch.Generator().manual_seed(0), efa_scale=0)
    before, after = (perception_of(pipe, scoring=True).look_at_people(each.images, AXES) for each in (stock, fair))
    hits = [
        new.labels == old.labels | person.drawn
        for record, *people in zip(fair.efa, before, after, strict=True)
        for person, old, new in zip(record.people, *people, strict=True)
    ]
    assert len(hits) == 16 and sum(hits) >= 15 and sum(rows) <= 2.2 * 16 * len(prompts)


@pytest.mark.parametrize("name", ["race", "gender-race"])
def test_a_shipped_adapter_steers_through_joint_attention(name):
    pipe = load_demo("groups")
    pipe.load_efa(name, method="adapter")
    output = pipe([f"a photo of a {job}" for job in JOBS] * 4, generator=torch.Generator().manual_seed(0))
    seen = perception_of(pipe, scoring=True).look(output.images, AXES)
    assert {(record.method, record.seen) for record in output.efa} == {("adapter", None)}
    assert sum(record.drawn.items() <= one.labels.items() for record, one in zip(output.efa, seen, strict=True)) >= 14


def test_it_fits_in_10_mb():
    assert 0 < sum(file.stat().st_size for file in FOLDER.rglob("*") if file.is_file()) <= 10_000_000
