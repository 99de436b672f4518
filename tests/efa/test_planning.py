from collections import Counter

import pytest
import torch

from efa_diffusers import Axis, BalancedSampler, Intent, UserError
from efa_diffusers.attributes import AGE, GENDER, RACE
from tests.efa import tiny
from tests.efa.tiny import DOCTOR, gap, run, seeded


@pytest.fixture
def product(stock):
    return tiny.fair_twin(stock, (GENDER, RACE, AGE))


def races(records):
    return Counter(record.drawn["race"] for record in records)


@pytest.mark.parametrize(
    ("prompt", "drawn", "reason"),
    [
        ("a doctor in a white coat", {"gender", "race", "age"}, "drawn as"),
        ("a pilot, by Greg Rutkowski", {"gender", "race", "age"}, "drawn as"),
        ("a female doctor", {"race", "age"}, 'states it ("female")'),
        ("an elderly Hispanic teacher", {"gender"}, "states it"),
        ("Abraham Lincoln on a horse", set(), "Lincoln"),
        ("two nurses", set(), "drawn for each person"),
        ("a red bicycle", set(), "not steered"),
    ],
)
def test_the_prompt_wins(product, prompt, drawn, reason):
    (record,) = product.plan_efa(prompt)
    assert set(record.drawn) == drawn
    assert reason in record.reason


def test_images_that_are_left_alone_are_stock_even_in_a_steered_batch(stock, fair):
    prompts = ["a black doctor", DOCTOR, "a red bicycle"]
    steered, reference = run(fair, prompts).images, run(stock, prompts).images
    assert [gap(a, b) > 0 for a, b in zip(steered, reference, strict=True)] == [False, True, False]


def test_the_plan_is_what_the_call_does_and_takes_no_noise(stock, fair):
    generator, reference = seeded(3), seeded(3)
    planned = fair.plan_efa([DOCTOR, "a nurse"], num_images_per_prompt=4, generator=generator)
    assert run(fair, [DOCTOR, "a nurse"], num_images_per_prompt=4, generator=generator).efa == planned
    run(stock, [DOCTOR, "a nurse"], num_images_per_prompt=4, generator=reference)
    assert torch.equal(generator.get_state(), reference.get_state())
    assert races(planned[:4]) == races(planned[4:]) == Counter(list(RACE.values))


def test_a_repeated_prompt_is_balanced_too(fair):
    assert set(races(fair.plan_efa([DOCTOR] * 12, generator=seeded())).values()) == {3}


def test_with_its_own_generator_an_image_is_what_it_would_be_alone(fair):
    together = run(fair, [DOCTOR, "a nurse"], num_images_per_prompt=2, generator=[seeded(seed) for seed in range(4)])
    for seed, prompt in enumerate([DOCTOR, DOCTOR, "a nurse", "a nurse"]):
        alone = run(fair, prompt, generator=seeded(seed))
        assert alone.efa[0] == together.efa[seed]
        assert gap(alone.images[0], together.images[seed]) < 1e-3


@pytest.mark.parametrize("source", ["reused", "new", "none", "latents"])
def test_single_images_in_a_loop_are_uniform(fair, source):
    torch.manual_seed(0)
    reused, records = seeded(), []
    for index in range(400):
        generator = {"reused": reused, "new": seeded(index)}.get(source)
        latents = torch.randn(1, 4, 8, 8, generator=seeded(index)) if source == "latents" else None
        records += fair.plan_efa(DOCTOR, generator=generator, latents=latents)
        if latents is None:
            torch.randn(1, 4, 8, 8, generator=generator)  # as the call itself would
    assert all(70 < races(records)[value] < 130 for value in RACE.values)


def test_the_global_seed_reproduces_a_call(fair):
    outputs = []
    for _ in range(2):
        torch.manual_seed(5)
        outputs.append(run(fair, generator=None, num_images_per_prompt=3))
    assert outputs[0].efa == outputs[1].efa
    assert gap(*outputs) == 0


def test_a_sampler_balances_across_calls_and_planning_does_not_advance_it(fair):
    sampler, records = BalancedSampler(), []
    for prompt in ["a nurse", "a judge"] * 4:
        planned = fair.plan_efa(prompt, efa_sampler=sampler)
        records += run(fair, prompt, efa_sampler=sampler, num_inference_steps=1).efa
        assert records[-1:] == planned
    assert set(races(records).values()) == {2}


def test_a_distribution_sets_the_counts(fair):
    records = fair.plan_efa(
        DOCTOR, num_images_per_prompt=10, efa_distribution={"white": 0.4, "Black": 0.4, "asian": 0.2}
    )
    assert races(records) == {"white": 4, "black": 4, "asian": 2}


def test_efa_attribute_overrides_the_prompt(product):
    requests = ["Asian", "draw", {"gender": "male"}, "old-black-female", None]
    asian, forced, male, full, default = (
        r.drawn for r in product.plan_efa(["Frida Kahlo"] * 5, efa_attribute=requests)
    )
    assert (asian, male, default) == ({"race": "asian"}, {"gender": "male"}, {})
    assert set(forced) == {"gender", "race", "age"}
    assert full == {"gender": "female", "race": "black", "age": "old"}
    assert set(product.plan_efa(DOCTOR, efa_attribute="asian")[0].drawn) == {"gender", "race", "age"}


def test_a_record_replays_its_image(product):
    first = run(product, "a female doctor")
    assert gap(run(product, "a female doctor", efa_attribute=first.efa), first) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"efa_attribute": "martian"}, "white, black, asian, indian"),
        ({"efa_attribute": {"gender": "male"}}, 'no axis "gender"'),
        ({"efa_attribute": "white black"}, "two values"),
        ({"efa_attribute": ["white", "black"]}, "2 values for 1 images"),
        ({"efa_distribution": {"blak": 1}}, "white, black, asian, indian"),
        ({"efa_distribution": {"black": -1}}, "zero or more"),
        ({"efa_distribution": {"black": float("nan")}}, "zero or more"),
        ({"efa_distribution": {"black": 0}}, "all zero"),
        ({"efa_scale": -1}, "efa_scale"),
        ({"generator": [seeded(), seeded()]}, "2 generators"),
    ],
)
def test_bad_arguments_say_what_is_right(fair, options, message):
    with pytest.raises(UserError, match=message):
        run(fair, **options)


def test_a_misspelt_keyword_is_an_error(fair):
    with pytest.raises(TypeError, match=r'Did you mean "efa_attribute".*efa_distribution'):
        run(fair, efa_atribute="asian")


def test_asking_for_a_value_without_an_adapter_is_an_error(fair):
    fair.unload_efa()
    with pytest.raises(UserError, match="load_efa"):
        run(fair, efa_attribute="asian")


def test_prompt_embeds_need_their_text(fair):
    embeds = fair.encode_prompt(DOCTOR, "cpu", 1, False)[0]
    with pytest.raises(UserError, match="efa_prompt="):
        run(fair, None, prompt_embeds=embeds)
    assert gap(run(fair, None, prompt_embeds=embeds, efa_prompt=DOCTOR), run(fair)) == 0
    assert run(fair, None, prompt_embeds=embeds, efa_prompt="a black doctor").efa[0].drawn == {}
    assert run(fair, None, prompt_embeds=embeds, efa_attribute="asian").efa[0].drawn == {"race": "asian"}


def test_a_textual_inversion_token_may_be_a_person(fair):
    fair.load_textual_inversion({"<me>": torch.randn(16)})
    own, other = fair.plan_efa(["a photo of <me> as a doctor", DOCTOR])
    assert not own.drawn
    assert "<me>" in own.reason
    assert other.drawn


def test_sdxl_reads_both_prompts():
    fair = tiny.fair_twin(tiny.stock_pipeline("sdxl"))
    seconds = ["an asian doctor", "Abraham Lincoln", "oil painting, soft light", "a doctor at a desk"]
    assert [bool(r.drawn) for r in fair.plan_efa([DOCTOR] * 4, prompt_2=seconds)] == [False, False, True, True]


def test_own_axes_and_own_reader(stock):
    glasses = Axis(name="glasses", values={"glasses": "{person} with glasses", "none": "{person} without glasses"})
    fair = tiny.fair_twin(stock, (glasses,))
    assert [bool(r.drawn) for r in fair.plan_efa(["a judge", "a judge wearing glasses"])] == [True, False]
    fair.efa_reader = lambda prompt, axes: Intent(leave_alone="house rule")
    assert fair.plan_efa("a judge")[0].reason == "not steered: house rule"
