from dataclasses import replace

import diffusers
import pytest
import torch
from safetensors.torch import load_file

from efa_diffusers import EFAAdapter, UserError
from efa_diffusers.adapters.adapter import WEIGHTS_FILE
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.cli import main
from efa_diffusers.hosts import host_of
from efa_diffusers.steering.processor import install
from efa_diffusers.training import train, validation
from efa_diffusers.training.distill import Distillation
from efa_diffusers.training.paper import PaperRecipe, paper_axes
from efa_diffusers.training.rounds import expected_passes
from efa_diffusers.training.settings import TrainingSettings
from tests.efa import tiny
from tests.efa.training_job import ALWAYS_WHITE, backward, gradients, paper_backward, paper_batch, training_job
from tests.launching import launch_two

BRIEF = TrainingSettings(
    steps=6, images=8, sampling_steps=5, examples_per_step=8, validation_images=8, validation_steps=6
)


def promised_passes(printed):
    return int(printed.split("about ")[1].split()[0].replace(",", ""))


@pytest.mark.parametrize("family", ["sd1", "sd2"])
def test_the_papers_loss_equals_a_direct_transcription(family, tmp_path):
    pipe = tiny.stock_pipeline(family)
    adapter = tiny.live_adapter(pipe).requires_grad_(True).train()
    job = training_job(pipe, adapter, tmp_path, outside_attention_weight=0.3, same_attribute_weight=0.2)
    batch = paper_batch(job, 3)
    noisy = pipe.scheduler.add_noise(batch["clean"], batch["noise"], batch["timesteps"])
    alpha = pipe.scheduler.alphas_cumprod[batch["timesteps"]].view(-1, 1, 1, 1)

    def whole_pass(prompts):
        masses = []
        job.steer(switch, batch["choices"], lambda _, attention: masses.append(attention.sum(-1)))
        output = pipe.unet(noisy, batch["timesteps"], pipe.encode_prompt(prompts, "cpu", 1, False)[0].detach()).sample
        return alpha.sqrt() * output + (1 - alpha).sqrt() * noisy if family == "sd2" else output, torch.stack(masses)

    with install(pipe, adapter) as switch:
        own_mass = whole_pass(batch["own_prompts"])[1]
        predicted_noise, mass = whole_pass(batch["counterfactual_prompts"])
        reconstruction = (batch["masks"] * (batch["noise"] - predicted_noise)).square().mean()
        (reconstruction + 0.3 * (mass * ~batch["masks"][..., ::2, ::2]).mean() + 0.2 * own_mass.mean()).backward()
        expected = gradients(adapter)
        paper_backward(job, switch)
    torch.testing.assert_close(gradients(adapter), expected, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("recipe_class", [Distillation, PaperRecipe])
@pytest.mark.parametrize("family", ["sd1", "sd2", "sdxl"])
def test_checkpointing_and_smaller_batches_give_the_same_gradients(family, recipe_class, tmp_path):
    pipe = tiny.stock_pipeline(family)
    adapter = tiny.live_adapter(pipe).requires_grad_(True)
    recipe, results = recipe_class(job := training_job(pipe, adapter, tmp_path)), []
    recipe.gather(0)
    recipe.gather(1)
    with install(pipe, adapter.train()) as switch:
        for job.step_batcher.size in (4, 3):
            torch.manual_seed(0)
            backward(recipe.losses(switch, 1.0))
            results.append(gradients(adapter))
            pipe.unet.enable_gradient_checkpointing()
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_the_papers_sizes_and_wording(stock, tmp_path):
    for axes, images, epochs in [((RACE,), 8000, 20), ((GENDER, RACE), 8000, 20), ((GENDER, RACE, AGE), 16_000, 10)]:
        adapter = tiny.live_adapter(stock, paper_axes(axes))
        recipe = PaperRecipe(training_job(stock, adapter, tmp_path, images=None, sampling_steps=None))
        assert recipe.expected_passes() == images * 50 * 2 + images * epochs * 2
        assert "an asian-race person" in adapter.config.prompts


@pytest.mark.parametrize("recipe", ["distill", "paper"])
def test_an_interrupted_run_resumes_to_the_same_adapter(demo, recipe, tmp_path):
    sizes = {"images": 4, "batch_size": 2, "examples_per_step": 2, "validation_images": 2, "sampling_steps": 4}
    settings, calls = replace(BRIEF, recipe=recipe, save_failed=True, **sizes), []
    with host_of(demo).counting(calls.append):
        whole = train(demo, [RACE], settings, out=tmp_path / "whole")

    def interrupt_after(calls_left):
        def count(_rows):
            if not next(calls_left, None):
                raise KeyboardInterrupt

        return host_of(demo).counting(count)

    for _ in range(3):
        with interrupt_after(iter(calls[: len(calls) // 4])), pytest.raises(KeyboardInterrupt):
            train(demo, [RACE], settings, out=tmp_path / "resumed")
        assert not (tmp_path / "resumed").exists()
    with interrupt_after(iter(calls[: -len(calls) // 4])):  # it must not need to start again
        train(demo, [RACE], settings, out=tmp_path / "resumed")
    torch.testing.assert_close(load_file(tmp_path / "resumed" / WEIGHTS_FILE), whole.state_dict(), rtol=0, atol=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]
    assert all(parameter.requires_grad for parameter in demo.unet.parameters())


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_command_saves_where_load_efa_finds_it(demo, precision, tmp_path, capsys):
    sizes = "--steps 3 --images 4 --examples-per-step 2 --sampling-steps 3 --validation-images 4 --validation-steps 4"
    command = ["train", "age", "--model", "demo", "--precision", precision, "--save-failed", *sizes.split()]
    with pytest.raises(UserError, match="efa train age --model"):
        demo.load_efa("age", method="adapter")
    main([*command, "--tensorboard", str(tmp_path / "logs")])
    demo.load_efa("age")
    config = demo.efa_adapter.config
    assert config.validation["added_word_hit_rate"] >= 0.75
    assert 0 < config.recipe["denoiser_passes"] <= promised_passes(capsys.readouterr().out)
    assert demo.efa_adapter.sample_sheet is not None
    assert list((tmp_path / "logs").rglob("events.out.*"))
    with pytest.raises(SystemExit, match="already exists"):
        main(command)


def test_two_processes_share_the_work_and_learn_to_steer(tmp_path):
    sizes = "--steps 120 --images 32 --examples-per-step 8 --validation-images 16 --validation-steps 12"
    printed = launch_two(f"-m efa_diffusers train gender --model demo --out {tmp_path}/gender {sizes}")
    config = EFAAdapter.load(tmp_path / "gender").config
    assert config.validation["hit_rate"] >= 0.85 and printed.count("Saved in") == 1
    # Data is built once and not by each process, or the count would be a third higher.
    assert 0.8 < config.recipe["denoiser_passes"] / promised_passes(printed) < 1.05
    assert [path.name for path in tmp_path.iterdir()] == ["gender"]


def test_the_defaults_cost_a_twentieth_of_the_paper(demo, tmp_path):
    job = replace(training_job(demo, EFAAdapter.for_pipeline(demo, [RACE]), tmp_path), settings=TrainingSettings())
    assert expected_passes(Distillation(job), validation.Validator(job)) <= 55_000


@pytest.mark.parametrize("last_sound_start", [849, 799, 749, 699])
def test_self_tuning_keeps_the_latest_start_that_still_steers(demo, last_sound_start, tmp_path, monkeypatch):
    checked = []

    def timestep_of(adapter):
        return int((demo.scheduler.alphas_cumprod - adapter.config.first_signal).abs().argmin())

    def check(_, adapter):
        checked.append(start := timestep_of(adapter))
        return validation.Verdict({"psnr": 1000 - start}, steering=1.0 if start >= last_sound_start else 0.9)

    monkeypatch.setattr(validation.Validator, "check", check)
    adapter = train(demo, [RACE], replace(BRIEF, steps=3, images=4), out=tmp_path / "race")
    assert timestep_of(adapter) == last_sound_start
    assert len(checked) == 4  # what the promised cost allows for


def test_an_adapter_that_does_not_steer_is_not_saved(demo, tmp_path):
    with pytest.raises(UserError, match="does not steer"):
        train(demo, [RACE], replace(BRIEF, learning_rate=0.0, validation_images=16), out=tmp_path / "race")
    assert not (tmp_path / "race").exists()


def test_a_model_that_ignores_the_words_is_diagnosed_before_training(stock, tmp_path):
    with pytest.raises(UserError, match="does not know these words"):
        train(stock, [RACE], BRIEF, out=tmp_path / "race", perception=ALWAYS_WHITE)


@pytest.mark.parametrize(
    ("family", "task", "changes", "why"),
    [
        ("sdxl", "Img2Img", {"text_encoder": None, "tokenizer": None}, "refiner"),
        ("sd1", "Inpaint", {}, "works from an image"),
        ("sd1", "ControlNet", {}, "works from an image"),
        ("sdxl", "", {"scheduler": diffusers.EDMEulerScheduler()}, "Use --recipe distill"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_work(family, task, changes, why, tmp_path):
    pipe, rows = tiny.stock_pipeline(family, task), []
    pipe.register_modules(**changes)
    with host_of(pipe).counting(rows.append), pytest.raises(UserError, match=why):
        train(pipe, [RACE], replace(BRIEF, recipe="paper"), out=tmp_path / "race", perception=ALWAYS_WHITE)
    assert not rows and not list(tmp_path.iterdir())
