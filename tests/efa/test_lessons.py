"""The default recipe's data is what the stock pipeline and repainting really do."""

import diffusers
import pytest
import torch

from efa_diffusers.hosts.base import DEFAULTS_KEY
from efa_diffusers.steering.processor import install
from efa_diffusers.training import lessons
from efa_diffusers.training.distill import Distillation
from efa_diffusers.training.samplers import sampling, training_samplings, validation_sampling
from efa_diffusers.training.settings import TrainingSettings
from efa_diffusers.training.subjects import Subject
from tests.efa import tiny, tiny_transformers
from tests.efa.tiny import DOCTOR
from tests.efa.training_job import backward, gradients, suggestible, training_job

SD = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
SHOWN, CHANGED = (Subject(DOCTOR, {"race": "black"}, True, seed) for seed in range(2))


def errors(job, path, prompt, steered=None):
    """Of the denoiser's predictions along the path, as a share of their size."""
    with torch.no_grad():
        prediction = job.denoiser(path["latents"], path["timesteps"], [prompt] * len(path["latents"]))
    scaled = path["gains"].view(-1, *[1] * (prediction.ndim - 1)) * prediction
    return (path["goals"] - scaled).abs() / scaled.abs().mean()


def check_the_teacher(pipe, tmp_path, **options):
    job = training_job(pipe, tiny.live_adapter(pipe), tmp_path, suggestible(), **options)
    (shown, shown_notes), (changed, notes) = lessons.repainted(
        job, sampling(job.pipe, job.settings, 6), [SHOWN, CHANGED]
    )
    assert shown_notes["usable"] and notes["usable"] and 3 <= notes["steps"] == len(changed["latents"])
    inside = job.denoiser.host.spread(changed["mask"], changed["goals"]).expand_as(changed["goals"])
    assert errors(job, changed, "a photo of a black doctor")[inside].max() < 1e-4
    assert errors(job, shown, "a photo of a black doctor")[inside].max() < 1e-4
    # Where repainting starts, the latents are still the stock ones, and outside the mask so is the goal.
    plain = errors(job, changed, DOCTOR)[0]
    assert plain[~inside[0]].max() < 1e-4 < plain[inside[0]].max() / 3


@pytest.mark.parametrize(
    ("family", "scheduler", "options"),
    [
        ("sd1", diffusers.PNDMScheduler(**SD, skip_prk_steps=True), {"negative_prompt": "blurry"}),
        ("sd1", diffusers.EulerAncestralDiscreteScheduler(**SD), {"guidance_scale": 1}),
        ("sd1", diffusers.KDPM2DiscreteScheduler(**SD), {}),
        ("sd1", diffusers.LCMScheduler(**SD), {"guidance_scale": 1.5}),
        ("sd2", diffusers.UniPCMultistepScheduler(**SD, prediction_type="v_prediction"), {}),
        ("sdxl", diffusers.EulerDiscreteScheduler(**SD, use_karras_sigmas=True), {"width": 32, "height": 16}),
        ("sdxl", diffusers.EDMDPMSolverMultistepScheduler(), {}),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_lesson_is_the_worded_prediction_inside_the_person_and_stock_elsewhere(family, scheduler, options, tmp_path):
    pipe = tiny.stock_pipeline(family)
    pipe.scheduler = scheduler
    check_the_teacher(pipe, tmp_path, **options)


def test_a_result_that_changed_something_else_is_no_lesson(stock, tmp_path):
    job = training_job(stock, tiny.live_adapter(stock), tmp_path, suggestible(gender=("male", "female")))
    missed, scenery = Subject(DOCTOR, {"race": "asian"}, True, 2), Subject("a park", {"race": "white"}, False, 3)
    records = lessons.repainted(job, sampling(job.pipe, job.settings, 4), [SHOWN, CHANGED, missed, scenery])
    assert [notes["usable"] for _, notes in records] == [True, False, False, False]


def test_an_image_that_the_safety_checker_blocks_does_not_end_training(stock, tmp_path):
    job = training_job(stock, tiny.live_adapter(stock), tmp_path, suggestible())
    each = sampling(job.pipe, job.settings, 4)
    each.pipe.run_safety_checker = lambda images, *_: (images, [False, True])
    records = lessons.repainted(job, each, [SHOWN, CHANGED])
    assert [notes["usable"] for _, notes in records] == [True, False]


def test_an_own_path_follows_the_words_inside_the_person_and_leads_back_to_stock_elsewhere(stock, tmp_path):
    job = training_job(stock, tiny.live_adapter(stock), tmp_path, suggestible())
    job.adapter.amend(first_signal=job.starts[0])
    each = sampling(job.pipe, job.settings, 6)
    ((lesson, notes),) = lessons.repainted(job, each, [CHANGED])
    ((own, _),) = lessons.walked(job, each, [CHANGED], [(lesson, notes)])
    inside = job.denoiser.host.spread(own["mask"], own["goals"]).expand_as(own["goals"])
    assert errors(job, own, "a photo of a black doctor")[inside].max() < 1e-4
    assert torch.equal(own["latents"][0], lesson["latents"][0])
    assert not torch.allclose(own["latents"][1], lesson["latents"][1], atol=1e-3)
    # Guided as the pipeline guides it, the goal's prediction makes the lesson's clean image from the strayed latents.
    latents, timestep = own["latents"][-1:], int(own["timesteps"][-1])
    with torch.no_grad():
        unconditional = job.denoiser(latents, own["timesteps"][-1:], [""])
    guided = unconditional.lerp(own["goals"][-1:] / own["gains"][-1], 7.5)
    stock.scheduler.set_timesteps(6)
    clean = stock.scheduler.step(guided, timestep, latents).pred_original_sample
    torch.testing.assert_close(clean[~inside[-1:]], lesson["clean"][-1:][~inside[-1:]], rtol=1e-3, atol=1e-3)


def test_stable_diffusions_first_steps_are_left_to_the_layout(stock, tmp_path):
    stock.scheduler = diffusers.PNDMScheduler(**SD, skip_prk_steps=True)
    job = training_job(stock, tiny.live_adapter(stock), tmp_path)
    shares = stock.scheduler.alphas_cumprod
    assert job.starts == pytest.approx(shares[[851, 801, 751, 701]].tolist(), rel=0.01)


def test_the_mix_holds_the_users_sampler_and_only_those_that_suit_it(stock):
    def mix(samplings, **options):
        made = samplings(tiny.make_fair(stock), TrainingSettings(**options))
        return [(type(each.pipe.scheduler).__name__.removesuffix("Scheduler"), each.steps) for each in made]

    stock.scheduler = diffusers.HeunDiscreteScheduler(**SD)
    names = ["HeunDiscrete", "EulerAncestralDiscrete", "UniPCMultistep", "DPMSolverMultistep"]
    assert sorted(mix(training_samplings)) == sorted((name, steps) for name in names for steps in (8, 12, 20))
    assert mix(lambda *arguments: [validation_sampling(*arguments)]) == [("HeunDiscrete", 20)]
    assert mix(training_samplings, mix_samplers=False, sampling_steps=4) == [("HeunDiscrete", 4)]
    for stock.scheduler in (diffusers.LCMScheduler(), diffusers.EDMEulerScheduler()):
        assert len({name for name, _ in mix(training_samplings)}) == 1


def transformer_pipeline(family, guided):
    pipe = tiny_transformers.stock_pipeline(family)
    options = tiny_transformers.options(family, guided)
    flags = {name: options.pop(name) for name in list(options) if hasattr(TrainingSettings, name)}
    pipe.register_to_config(**{DEFAULTS_KEY: options})
    return pipe, flags


TRANSFORMERS = [("flux", False), ("flux", True), ("sd3", True), ("pixart", True), ("sana", True)]


@pytest.mark.parametrize(("family", "guided"), TRANSFORMERS)
def test_a_transformers_lesson_is_too(family, guided, tmp_path):
    pipe, flags = transformer_pipeline(family, guided)
    check_the_teacher(pipe, tmp_path, **flags)


@pytest.mark.parametrize(("family", "guided"), TRANSFORMERS)
def test_every_weight_of_a_transformers_adapter_gets_a_gradient(family, guided, tmp_path):
    pipe, flags = transformer_pipeline(family, guided)
    adapter, results = tiny.live_adapter(pipe).requires_grad_(True), []
    recipe = Distillation(training_job(pipe, adapter, tmp_path, **flags))
    recipe.gather(0)
    recipe.gather(1)
    with install(pipe, adapter.train()) as switch:
        for _ in range(2):
            torch.manual_seed(0)
            backward(recipe.losses(switch, 1.0))
            results.append(gradients(adapter))
            pipe.transformer.enable_gradient_checkpointing()
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)
