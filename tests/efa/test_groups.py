"""A draw for each person, on a small random model with a scripted judge."""

import json
from collections import Counter
from dataclasses import asdict

import pytest
import torch

from efa_diffusers import BalancedSampler, UserError, load_demo, make_fair
from efa_diffusers.attributes import RACE
from efa_diffusers.steering.masks import match_masks, territories
from efa_diffusers.steering.tries import GROUP_TRIES, TRIES
from examples.benchmarks.efa_pairs import by_halves
from tests.efa import tiny
from tests.efa.scripted import Scripted, side_by_side
from tests.efa.test_repainting import counting, prompts_encoded
from tests.efa.tiny import DOCTOR, gap, run

WIDE = {"height": 16, "width": 48, "num_inference_steps": 10}
THREE = "a photo of three doctors"


def fair_group(stock, *answers, people=3, axes="race", **others):
    fair, script = make_fair(stock), Scripted(*answers, segment=side_by_side(people), **others)
    fair.load_efa(axes, method="repaint", perception=script.perception)
    return fair, script


def asking_for(*races):
    return {"drawn": {}, "people": [{"drawn": {"race": race}} for race in races]}


def values(record, axis="race"):
    return [person.drawn.get(axis) for person in record.people]


def test_only_the_people_who_differ_change(stock):
    wanted = ["black", "white", "asian"]
    fair = fair_group(stock, ["white"] * 3, wanted)[0]
    with prompts_encoded(stock) as texts:
        output = run(fair, THREE, efa_attribute=asking_for(*wanted), output_type="latent", **WIDE)
    changed = (output.images != run(stock, THREE, output_type="latent", **WIDE).images)[0].any(0)
    assert changed[:, :8].all() and not changed[:, 8:16].any() and changed[:, 16:].all()
    assert {"a photo of three black doctors", "a photo of three asian doctors"} <= set(texts)
    (record,) = output.efa
    assert [(person.seen["race"], person.box[0]) for person in record.people] == list(
        zip(wanted, (0, 16, 32), strict=True)
    )
    assert (record.drawn, record.missed) == ({}, False) and record.reason.endswith("repainted 2 of 3 people")


def test_a_noun_that_states_the_drawn_axis_stays_in_the_prompt(stock):
    with prompts_encoded(stock) as texts:
        run(
            fair_group(stock, axes="gender", gender="female")[0], "a photo of three maids", efa_attribute="male", **WIDE
        )
    assert "a photo of three white male maids" in texts


@pytest.mark.parametrize("count", range(1, 51))
def test_a_groups_try_runs_its_first_and_last_step_and_at_least_three(count):
    steps = range(4, 4 + count)
    runs = sorted(set(steps) - GROUP_TRIES[0].rests(steps))
    assert (runs[0], runs[-1]) == (steps[0], steps[-1]) and min(3, count) <= len(runs) <= max(3, count // 4 + 1)
    assert not TRIES[0].rests(steps)


def test_a_retry_redoes_only_the_person_who_missed(stock):
    wanted, options = ["black", "indian", "asian"], WIDE | {"output_type": "latent"}

    def latents(*answers):
        return run(fair_group(stock, ["white"] * 3, *answers)[0], THREE, efa_attribute=asking_for(*wanted), **options)

    once, twice = latents(wanted), latents(["black", "white", "asian"], wanted)
    changed = (once.images != twice.images)[0].any(0)
    assert changed[:, 8:16].all() and not changed[:, :8].any() and not changed[:, 16:].any()
    never = latents(*[["black", "white", "asian"]] * 3).efa[0]
    assert [person.missed for person in never.people] == [False, True, False] and "1 of 3 people" in never.reason


def test_people_with_one_value_share_a_prediction(stock):
    work = []
    for wanted in (["black", "black", "black"], ["black", "white", "white"], ["black", "asian", "indian"]):
        with counting(stock.unet) as rows:
            run(fair_group(stock, ["white"] * 3, wanted)[0], THREE, efa_attribute=asking_for(*wanted), **WIDE)
        work.append(sum(rows))
    assert work[0] == work[1] < work[2] and max(rows) <= 2


@pytest.mark.parametrize("people", [2, 3, 4])
@pytest.mark.parametrize("prompt", [THREE, "a diverse group of coworkers"])
def test_whoever_turns_up_is_balanced_and_counted(stock, prompt, people):
    fair, sampler = fair_group(stock, people=people)[0], BalancedSampler()
    options = WIDE | {"num_inference_steps": 1, "num_images_per_prompt": 4, "efa_sampler": sampler}
    planned, records = fair.plan_efa(prompt, **options), run(fair, prompt, **options).efa
    assert all(len(set(values(record))) == people for record in records)
    assert all(values(a)[:2] == values(b)[:2] for a, b in zip(planned, records, strict=True))
    assert sampler.counts["race"] == Counter(value for record in records for value in values(record))
    assert {values(record)[0] for record in records} == set(RACE.values)


def test_a_groups_record_replays_through_json(stock):
    fair, options = fair_group(stock)[0], WIDE | {"num_inference_steps": 2}
    first = run(fair, THREE, efa_sampler=BalancedSampler(5), **options)
    again = run(fair, THREE, efa_attribute=json.loads(json.dumps(asdict(first.efa[0]))), **options)
    assert gap(first, again) == 0 and again.efa == first.efa


@pytest.mark.parametrize(
    ("prompt", "genders", "races"),
    [
        ("four engineers", 2, 4),
        ("two nurses and a male doctor", 0, 3),
        ("a family of four", 2, 1),
        ("a couple in a park", 0, 2),
        ("Barack Obama and two doctors", 0, 0),
    ],
)
def test_what_a_group_leaves_open(stock, prompt, genders, races):
    (record,) = fair_group(stock, axes="gender-race")[0].plan_efa(prompt)
    assert [len(set(values(record, axis)) - {None}) for axis in ("gender", "race")] == [genders, races]


def test_a_value_or_a_negative_prompt_holds_for_everybody(stock):
    fair, options = fair_group(stock, people=4)[0], WIDE | {"num_inference_steps": 1}
    record = run(fair, THREE, efa_attribute="asian", **options).efa[0]
    assert values(record) == ["asian"] * 4 and record.drawn == {"race": "asian"}
    assert "asian" not in values(run(fair, THREE, negative_prompt="asian", **options).efa[0])


def test_people_too_small_to_judge_are_left_alone_and_counted(stock):
    def with_a_speck(images):
        masks = side_by_side(3)(images)
        masks[masks == 3] = 0
        masks[:, 8, 44] = 3
        return masks

    fair = make_fair(stock)
    fair.load_efa("race", perception=Scripted(segment=with_a_speck).perception)
    output = run(fair, THREE, efa_attribute="black", output_type="latent", **WIDE)
    assert (len(output.efa[0].people), output.efa[0].too_small) == (2, 1)
    assert torch.equal(output.images[..., 18:], run(stock, THREE, output_type="latent", **WIDE).images[..., 18:])


def test_beside_an_adapter_only_the_group_is_repainted(stock):
    fair, script = make_fair(stock), Scripted(segment=side_by_side(3))
    fair.load_efa(tiny.live_adapter(fair), perception=script.perception)
    single, group = run(fair, [DOCTOR, THREE], **WIDE).efa
    assert (single.method, single.seen, group.method, len(group.people)) == ("adapter", None, "repaint", 3)
    assert not run(fair, THREE, efa_check=False, **WIDE).efa[0].people
    with pytest.raises(UserError, match="efa_check=False"):
        run(fair, THREE, efa_attribute=group, efa_check=False, **WIDE)


def test_a_failed_call_uses_up_no_draw(stock):
    def fail(*_):
        raise RuntimeError("out of memory")

    sampler = BalancedSampler()
    with pytest.raises(RuntimeError):
        run(fair_group(stock)[0], [DOCTOR, "a family of four"], efa_sampler=sampler, callback_on_step_end=fail)
    assert sampler.counts == {}


def test_neighbours_share_no_cell_and_are_found_again_after_moving():
    masks = torch.zeros(2, 32, 64, dtype=torch.bool)
    masks[0, 8:, 4:31], masks[1, 8:, 31:50] = True, True
    cells = territories(masks, (8, 16))
    assert cells.sum(0).max() == 1 and cells[0, 1:, :8].all() and cells[1, 1:, 8:14].all()
    assert match_masks(masks, [masks[1].roll(3, 1), masks[0].roll(-2, 1)]) == [1, 0]
    assert match_masks(masks, [masks[1]]) == [None, 0]


def test_the_built_in_models_pairs_show_each_persons_own_value():
    pipe, wanted = load_demo(), [["asian", "white"], ["white", "indian"]]
    pipe.load_efa("race", method="repaint", perception=by_halves("reader"))
    options = {"width": 128, "height": 64, "num_inference_steps": 20, "output_type": "pil"}
    prompts = ["a photo of two doctors", "a photo of two nurses"]
    output = run(pipe, prompts, efa_attribute=[asking_for(*races) for races in wanted], **options)
    seen = by_halves("scorer").look_at_people(output.images, [RACE])
    assert [[person.labels["race"] for person in people] for people in seen] == wanted
    assert all("repainted" in record.reason for record in output.efa)
