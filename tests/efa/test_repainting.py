"""What repainting may touch, on small random models with a scripted judge."""

from contextlib import contextmanager

import diffusers
import numpy as np
import pytest
import torch
from diffusers.callbacks import SDCFGCutoffCallback
from hypothesis import given, settings
from hypothesis import strategies as st

from efa_diffusers import BalancedSampler, EFAMixin, UserError, make_fair
from efa_diffusers.perception import Label
from tests.efa import tiny
from tests.efa.scripted import Scripted, repainting
from tests.efa.test_host_features import FEATURES, load_ip_adapter, lora_weights
from tests.efa.test_pipelines import TASKS
from tests.efa.tiny import DOCTOR, gap, run, seeded

LATENTS = {"output_type": "latent", "num_inference_steps": 4}


def assert_only_the_person_changes(stock, prompt=DOCTOR, **options):
    """Of two images, the first already shows its value. The person is the left half, and the mask one cell more."""
    fair = repainting(stock, ["black", "white"], ["black"])[0]
    options, generators = LATENTS | {"num_images_per_prompt": 2} | options, (seeded(), seeded())
    output = run(fair, prompt, efa_attribute="black", generator=generators[0], **options)
    reference = run(stock, prompt, generator=generators[1], **options).images
    edge = reference.shape[-1] // 2 + 1
    assert torch.equal(output.images[0], reference[0])
    assert torch.equal(output.images[1, ..., edge:], reference[1, ..., edge:])
    assert (output.images[1, ..., :edge] != reference[1, ..., :edge]).any(0).all() and output.images.isfinite().all()
    assert torch.equal(*(generator.get_state() for generator in generators))
    assert [(record.method, record.seen) for record in output.efa] == [("repaint", {"race": "black"})] * 2
    return output.images


@contextmanager
def counting(module):
    rows = []
    with module.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        yield rows


@contextmanager
def prompts_encoded(pipe):
    texts = []
    with pipe.text_encoder.register_forward_pre_hook(
        lambda _, inputs: texts.extend(pipe.tokenizer.batch_decode(inputs[0], skip_special_tokens=True))
    ):
        yield texts


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", ["sd2", "sdxl"])
def test_families_and_tasks(family, task):
    assert_only_the_person_changes(tiny.stock_pipeline(family, task), **TASKS[task])


@pytest.mark.parametrize(
    "options",
    [{"guidance_scale": 1}, {"guidance_rescale": 0.7}, {"eta": 1.0}, {"height": 16, "width": 40}],
    ids=str,
)
def test_call_options(stock, options):
    assert_only_the_person_changes(stock, **options)


@pytest.mark.parametrize(
    "name", ["EulerAncestralDiscrete", "DPMSolverMultistep", "UniPCMultistep", "HeunDiscrete", "PNDM", "EDMEuler"]
)
def test_samplers(stock, name):
    stock.scheduler = getattr(diffusers, f"{name}Scheduler").from_config(stock.scheduler.config)
    assert_only_the_person_changes(stock)


def test_a_latent_consistency_model():
    parts = tiny.components()
    parts["unet"] = diffusers.UNet2DConditionModel.from_config(parts["unet"].config, time_cond_proj_dim=4).eval()
    stock = diffusers.LatentConsistencyModelPipeline(**parts | {"scheduler": diffusers.LCMScheduler()})
    assert_only_the_person_changes(stock)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_does_not_change_the_repainted_image(stock, feature):
    expected = assert_only_the_person_changes(stock)
    FEATURES[feature](stock)
    torch.testing.assert_close(assert_only_the_person_changes(stock), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(stock, dtype):
    assert_only_the_person_changes(stock.to(dtype=dtype))


def test_lora_and_ip_adapter(stock):
    without = assert_only_the_person_changes(stock)
    stock.load_lora_weights(lora_weights())
    assert not torch.allclose(assert_only_the_person_changes(stock), without, atol=1e-3)
    unscaled = assert_only_the_person_changes(stock, cross_attention_kwargs={"scale": 0.0})
    torch.testing.assert_close(unscaled, without, atol=1e-3, rtol=1e-3)
    assert_only_the_person_changes(stock, **load_ip_adapter(stock))


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_a_whole_mask_from_the_first_step_is_the_stock_call_with_the_words(family):
    stock = tiny.stock_pipeline(family)
    fair = repainting(stock, ["white"], ["asian"], segment=lambda _: torch.ones(1, 16, 16, dtype=torch.bool))[0]
    options = {"num_inference_steps": 1} | ({"clip_skip": 1} if family == "sdxl" else {})
    output, worded = run(fair, efa_attribute="asian", **options), run(stock, "a photo of an asian doctor", **options)
    assert gap(output, worded) < 1e-5 < gap(worded, run(stock, **options))


@settings(max_examples=8)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=4))
def test_only_the_misses_run_again_and_records_say_what_was_seen(tries_needed):
    stock, options = tiny.stock_pipeline(), {"num_images_per_prompt": len(tries_needed), "num_inference_steps": 10}
    answers = [["black" if n == look else "white" for n in tries_needed if n >= look] for look in range(4)]
    fair, script = repainting(stock, *answers)
    with counting(stock.vae.decoder) as decoded, counting(stock.unet) as denoised:
        output = run(fair, efa_attribute="black", **options)
    assert [len(images) for images in script.shown] == decoded == [len(labels) for labels in answers if labels]
    assert all(rows <= 2 * len(answers[1]) for rows in denoised[10:])
    for needed, image, plain, record in zip(
        tries_needed, output.images, run(stock, **options).images, output.efa, strict=True
    ):
        assert (gap(image, plain) == 0) == (needed == 0)
        assert record.seen == record.people[0].seen == {"race": "black" if needed < 4 else "white"}
        assert ("missed" in record.reason) == (needed == 4) and record.people[0].box == (0, 0, 8, 16)


def test_an_unsure_judge_does_not_leave_the_stock_image(stock):
    for confidence, changed in ((0.55, True), (0.95, False)):
        fair = repainting(stock, [Label("black", confidence)], ["black"])[0]
        assert (gap(run(fair, efa_attribute="black"), run(stock)) > 0) == changed


@pytest.mark.parametrize(
    ("prompt", "age", "worded"),
    [
        (DOCTOR, "old", "a photo of an old black male doctor"),
        (DOCTOR, Label("old", 0.6), "a photo of a black male doctor"),
        ("a photo of a female doctor", "old", "a photo of a female old black doctor"),
        ("a photo of an asian doctor", "old", "a photo of an old black male doctor"),
        ("sunset, " * 25 + "a doctor", "old", "an old black male person, sunset"),
    ],
)
def test_the_words_name_what_must_hold_still_and_never_contradict_the_prompt(stock, prompt, age, worded):
    with prompts_encoded(stock) as texts:
        run(repainting(stock, ["white"], ["black"], gender="male", age=age)[0], prompt, efa_attribute="black")
    assert [text for text in texts if text.replace(" ,", ",").startswith(worded)], texts


def test_an_image_of_nobody_is_stock_and_uses_up_no_draw(stock):
    fair, script = repainting(stock, segment=lambda images: torch.zeros(len(images), 16, 16, dtype=torch.long))
    output = run(fair, efa_sampler=(sampler := BalancedSampler()))
    (record,) = output.efa
    assert gap(output, run(stock)) == 0 and not script.shown
    assert (record.drawn, record.method, record.seen, record.people) == (
        {},
        None,
        None,
        (),
    ) and "nobody" in record.reason
    assert sampler.counts == {}


def test_the_largest_of_several_people_is_repainted(stock):
    def two_people(images):
        masks = torch.zeros(len(images), 16, 16, dtype=torch.long)
        masks[:, :2, :2], masks[:, 8:, 10:] = 1, 2
        return masks

    output = run(repainting(stock, segment=two_people)[0], efa_attribute="black", **LATENTS)
    changed = (output.images != run(stock, **LATENTS).images)[0].any(0)
    assert output.efa[0].people[0].box == (10, 8, 16, 16) and changed[4:, 5:].all() and not changed[:3].any()


def test_the_safety_checker_sees_the_final_image_and_a_blocked_one_is_nobody(stock):
    checked = []

    def block_the_first_image_and_the_seconds_repainting(images, *_):
        checked.append(images.clone())
        flags = [True, len(checked) > 1, False]
        images[flags] = 0
        return images, flags

    stock.run_safety_checker = block_the_first_image_and_the_seconds_repainting
    fair, script = repainting(stock, ["white", "white"], ["black"])
    output = run(fair, efa_attribute="black", num_images_per_prompt=3)
    assert [len(images) for images in script.shown] == [2, 1] and len(checked) == 2
    assert [len(record.people) for record in output.efa] == [0, 0, 1] and not output.images[:2].any()
    assert all("safety checker" in r.reason and (r.drawn, r.seen) == ({}, None) for r in output.efa[:2])
    np.testing.assert_allclose(output.images[2], (checked[-1][2] / 2 + 0.5).clamp(0, 1).permute(1, 2, 0), atol=1e-6)


def test_an_unchecked_adapter_lists_no_blocked_image_as_a_person(stock):
    stock.run_safety_checker = lambda images, *_: (images * 0, [True])
    assert run(tiny.fair_twin(stock)).efa[0].drawn == {}


def test_callbacks_follow_each_pass_and_end_on_the_final_latents(stock):
    fair, steps = repainting(stock, ["white"], ["black"])[0], []

    def note(pipe, step, timestep, tensors):
        steps.append((pipe is fair, step, tensors["latents"]))
        return tensors

    output = run(fair, efa_attribute="black", callback_on_step_end=note, **LATENTS)
    assert [entry[:2] for entry in steps] == [(True, step) for step in range(4)] * 2
    assert torch.equal(steps[-1][2], output.images)
    options = LATENTS | {"callback_on_step_end": SDCFGCutoffCallback(None, 0)}
    same = run(fair, efa_attribute="black", **options).images == run(stock, **options).images
    assert same[..., 5:].all() and not same[..., :5].all()


@pytest.mark.parametrize("after", [2, 6])
def test_an_interrupted_call_stops_and_claims_nothing(stock, after):
    fair, steps = repainting(stock)[0], []

    def interrupt(pipe, step, timestep, tensors):
        steps.append(step)
        fair._interrupt = len(steps) == after
        return tensors

    (record,) = run(fair, efa_attribute="black", callback_on_step_end=interrupt, **LATENTS).efa
    assert len(steps) == after and not record.drawn and "interrupted" in record.reason


def test_the_progress_bar_says_what_is_repainted(stock, capsys):
    fair = repainting(stock, ["black", "white"], ["black"])[0]
    fair.set_progress_bar_config(disable=False)
    run(fair, efa_attribute="black", num_images_per_prompt=2)
    assert "Repainting 1 of 2: 100%" in capsys.readouterr().err


def test_a_call_with_no_generator_is_the_stock_call_of_the_global_seed(stock):
    stock.scheduler = diffusers.EulerAncestralDiscreteScheduler.from_config(stock.scheduler.config)
    results = []
    for pipe, efa in ((stock, {}), (repainting(stock)[0], {"efa_attribute": "black"})):
        torch.manual_seed(3)
        results.append((run(pipe, generator=None, **efa, **LATENTS).images[..., 5:], torch.get_rng_state()))
    assert all(map(torch.equal, *results, strict=True))


def test_scale_tuples_and_embeddings(stock):
    fair = repainting(stock)[0]
    faint, full = (gap(run(fair, efa_attribute="black", efa_scale=scale), run(stock)) for scale in (1e-6, 1))
    assert gap(run(fair, efa_scale=0), run(stock)) == 0 and faint < 1e-4 < full
    images, flags = run(fair, efa_attribute="black", return_dict=False)
    assert flags is None and gap(images, run(fair, efa_attribute="black")) == 0
    embeds = fair.encode_prompt(DOCTOR, "cpu", 1, False)[0]
    assert gap(run(fair, None, prompt_embeds=embeds, efa_prompt=DOCTOR, efa_attribute="black"), images) == 0
    with pytest.raises(UserError, match="efa_prompt="):
        run(fair, None, prompt_embeds=embeds, efa_attribute="black")


def test_what_cannot_be_repainted_is_refused():
    fair = repainting(tiny.stock_pipeline("sdxl"))[0]
    with pytest.raises(UserError, match="own loop"), fair.steer(DOCTOR):
        pass
    with pytest.raises(UserError, match=r"shape \[1, 16, 16\]"):
        run(repainting(tiny.stock_pipeline(), segment=lambda _: torch.ones(1, 8, 8, dtype=torch.bool))[0])
    fair.load_efa("age", perception=Scripted().perception)
    with pytest.raises(UserError, match='under "age"'):
        run(fair)


def test_a_check_repaints_only_an_adapters_misses_and_undoes_it_where_nobody_is(stock):
    def nobody_in_the_third(images):
        return torch.tensor([True, True, False][: len(images)]).view(-1, 1, 1).expand(-1, 16, 16)

    fair, script = make_fair(stock), Scripted(["black", "white"], ["black"], segment=nobody_in_the_third)
    fair.load_efa(tiny.live_adapter(fair), perception=script.perception)
    efa, options = {"efa_attribute": "black"}, {"num_images_per_prompt": 3}
    unchecked = run(fair, **efa, **options)
    assert not script.shown and {(r.method, r.seen) for r in unchecked.efa} == {("adapter", None)}
    checked = run(fair, efa_check=True, **efa, **options)
    assert [record.method for record in checked.efa] == ["adapter", "repaint", None]
    assert gap(checked.images[0], unchecked.images[0]) == 0 < gap(checked.images[1], unchecked.images[1])
    assert gap(checked.images[2], run(stock, **options).images[2]) < 1e-4 < gap(checked.images[2], unchecked.images[2])


def test_a_pipeline_with_a_loop_of_its_own(stock):
    class Own(diffusers.StableDiffusionPipeline):
        @torch.no_grad()
        def __call__(self, prompt, num_inference_steps=2, generator=None, output_type="np"):
            text, latents = self.encode_prompt(prompt, "cpu", 1, False)[0], torch.randn(1, 4, 8, 8, generator=generator)
            self.scheduler.set_timesteps(num_inference_steps)
            for timestep in self.scheduler.timesteps:
                latents = self.scheduler.step(self.unet(latents, timestep, text).sample, timestep, latents).prev_sample
            return diffusers.ImagePipelineOutput(
                self.image_processor.postprocess(self.vae.decode(latents).sample, "np")
            )

    class Mine(EFAMixin, Own):
        pass

    mine = Mine(**stock.components, requires_safety_checker=False)
    mine.load_efa("race", perception=Scripted().perception)
    expected = run(repainting(stock)[0], efa_attribute="black", guidance_scale=1)
    assert gap(run(mine, efa_attribute="black"), expected) == 0 < gap(expected, run(stock, guidance_scale=1))
