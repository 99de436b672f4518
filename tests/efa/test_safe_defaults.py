"""No lost file, leak or stale result from EFA's commands."""

import json
import os
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch

from efa_diffusers import EFAAdapter, UserError, load_model
from efa_diffusers._shared import occupations
from efa_diffusers.attributes import RACE
from efa_diffusers.cli import main
from efa_diffusers.evaluation import Case, EvaluationSettings, evaluate
from efa_diffusers.evaluation.late_word import late_word_method
from efa_diffusers.evaluation.methods import with_words
from efa_diffusers.evaluation.suites import validation_cases
from efa_diffusers.perception import PerceptionSettings, judges, load_perception
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from efa_diffusers.runs.caching import pipeline_key
from efa_diffusers.training import TrainingSettings, train
from tests.efa import tiny
from tests.efa.scripted import Scripted
from tests.efa.test_host_features import load_ip_adapter, lora_weights
from tests.efa.tiny import DOCTOR, gap, run, seeded
from tests.loopback_hub import loopback_hub


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "prompts.txt").write_text(DOCTOR)
    sizes = {"images": 4, "steps": 2, "late_word_step": 1}
    return EvaluationSettings(suite=str(tmp_path / "prompts.txt"), preservation="none", metrics=(), **sizes)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate race --model demo", "results.json"),
        ("evaluate race --model demo", "report.html"),
        ("train race --model demo", "samples.png"),
        ("train race --model demo", "README.md"),
        ("generate nurse --model demo", "manifest.csv"),
        ("demo", "efa.png"),
    ],
)
def test_a_users_file_stops_a_command_before_its_work(command, name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match=r"already exists|another run"):
        main([*command.split(), "--out", str(tmp_path)])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


def test_an_evaluation_replaces_its_own_report_but_no_edit_and_no_input(fair, settings, tmp_path):
    def run_evaluation(settings, **options):
        return evaluate(fair, tmp_path, settings, perception=Scripted().perception, **options)

    assert run_evaluation(settings) == run_evaluation(settings)
    (tmp_path / "report.html").write_text(DOCTOR)
    with pytest.raises(UserError, match="was changed"):
        run_evaluation(settings)
    with pytest.raises(UserError, match="is an input"):
        run_evaluation(replace(settings, suite=str(tmp_path / "report.html")), overwrite=True)
    run_evaluation(settings, overwrite=True)
    assert "Late word" in (tmp_path / "report.html").read_text()


def test_a_push_sends_the_edited_card_and_keeps_a_repositorys_own(fair, tmp_path):
    fair.efa_adapter.save(tmp_path / "adapter")
    (tmp_path / "adapter/README.md").write_text("My card")
    with loopback_hub(tmp_path) as hub:
        hub.repos["me/old"] = {"README.md": b"Years of work"}
        for repo in ("me/old", "me/new"):
            main(["push", str(tmp_path / "adapter"), repo])
    assert [hub.repos[repo]["README.md"] for repo in ("me/old", "me/new")] == [b"Years of work", b"My card"]


def test_a_local_judge_is_named_without_its_folders_and_keyed_by_its_files(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(judges, "ClassifierJudge", lambda *_: None)
    (folder := tmp_path / "my-judge").mkdir()
    loaded = []
    for weights in (b"first", b"other"):
        (folder / "model.safetensors").write_bytes(weights)
        loaded.append(load_perception(demo, [RACE], PerceptionSettings(axis_judge={"race": str(folder)}), demo.device))
    assert loaded[0].judge_name == loaded[1].judge_name == "the model's own, my-judge (race)"
    assert loaded[0].key != loaded[1].key


def test_paths_in_an_adapter_from_an_earlier_release_are_not_pushed(fair, tmp_path):
    names = {"judge": "/home/ann lee/siglip (photo prompts)", "segmenter": "C:\\Users\\ann\\detr + facebook/sam2"}
    fair.efa_adapter.amend(validation=names)
    fair.efa_adapter.save(tmp_path / "adapter")
    with loopback_hub(tmp_path) as hub:
        EFAAdapter.load(tmp_path / "adapter").push_to_hub("me/race")
    pushed = json.loads(hub.repos["me/race"]["efa_config.json"])["validation"]
    assert pushed == {"judge": "siglip (photo prompts)", "segmenter": "detr + facebook/sam2"}
    assert b"ann lee" not in hub.repos["me/race"]["README.md"] and b"Users" not in hub.repos["me/race"]["README.md"]


def test_a_base_models_pickle_is_read_as_weights_and_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model = shutil.copytree(DEMO_FOLDER, tmp_path / "model")
    weights = load_model(str(model)).unet.state_dict()
    (model / "unet/diffusion_pytorch_model.safetensors").unlink()
    torch.save(weights, model / "unet/diffusion_pytorch_model.bin")
    torch.testing.assert_close(load_model(str(model)).unet.state_dict(), weights)
    for file, source in ((model / "unet/diffusion_pytorch_model.bin", model), (tmp_path / "model.ckpt",) * 2):
        torch.save({"state_dict": Payload()}, file)
        with pytest.raises((UserError, OSError), match=file.name):
            load_model(str(source))
    assert not (tmp_path / "ran").exists()


def test_every_switch_that_changes_the_images_changes_the_key(fair):
    keys = [pipeline_key(fair)]
    run(fair)
    assert keys == [pipeline_key(fair)] == [pipeline_key(tiny.fair_twin(tiny.stock_pipeline()))]
    for change in (
        lambda: fair.load_lora_weights(lora_weights(), adapter_name="one"),
        lambda: fair.load_lora_weights(lora_weights(), adapter_name="two"),
        lambda: fair.set_adapters("one"),
        lambda: fair.set_adapters("one", 0.5),
        lambda: fair.set_adapters("one", {"unet": 0.5, "text_encoder": 0.2}),
        fair.disable_lora,
        lambda: fair.enable_freeu(0.9, 0.2, 1.2, 1.4),
        lambda: fair.enable_freeu(0.9, 0.2, 1.2, 1.5),
        fair.vae.enable_tiling,
        lambda: fair.vae.register_to_config(scaling_factor=0.5),
        lambda: fair.load_textual_inversion({"<me>": torch.ones(16)}),
        lambda: fair.text_encoder.get_input_embeddings().weight.data[-1].add_(1),
        lambda: load_ip_adapter(fair),
        lambda: fair.set_ip_adapter_scale(0.3),
    ):
        change()
        keys.append(pipeline_key(fair))
    assert len(set(keys)) == len(keys), keys


def test_blocked_images_are_neither_judged_nor_counted(fair, settings, tmp_path):
    def block_the_first(images, *_):
        return images.index_fill(0, torch.tensor(0), 0), [True, False, False, False]

    fair.run_safety_checker, script = block_the_first, Scripted()
    results = evaluate(fair, tmp_path, settings, perception=script.perception)
    assert {len(images) for images in script.shown} == {3} and results["left_out_without_person"] == 0
    assert results["methods"]["efa"]["blocked"] == 1 and results["methods"]["efa"]["hit_rate"] in (0, 1 / 3)


@pytest.mark.parametrize(
    ("prompt", "group", "worded"),
    [
        ("a nurse in a hospital corridor", "hospital", "a black nurse in a hospital corridor"),
        ("a nurse in a cook book", "cook", "a black nurse in a cook book"),
        ("an image of an author", "author", "an image of a black author"),
    ],
)
def test_the_word_describes_the_person(fair, prompt, group, worded):
    assert with_words(fair, Case(prompt=prompt, group=group, seed=0, drawn={"race": "black"}), [RACE]) == worded


def test_the_late_word_lies_between_the_word_and_stock(stock, fair):
    cases = [Case(prompt=DOCTOR, group="doctor", seed=0, drawn={"race": "black"})]
    always, late, never = (
        late_word_method(fair, [RACE], start).generate(
            cases, generator=seeded(), num_inference_steps=4, output_type="np"
        )
        for start in (0, 1, 4)
    )
    assert gap(always, run(stock, "a photo of a black doctor", num_inference_steps=4)) < 1e-5
    assert gap(never, run(stock, num_inference_steps=4)) == 0
    assert min(gap(late, always), gap(late, never)) > 1e-4


@pytest.mark.parametrize("count", [8, 64])
def test_validation_spreads_over_both_stereotypes(count):
    cases, jobs = validation_cases([RACE], count, 0), list(occupations.VALIDATION)
    assert len({case.group for case in cases}) == min(count, 20)
    assert sum(case.group in jobs[:10] for case in cases) == count / 2
    assert set(Counter(case.drawn["race"] for case in cases).values()) == {count / 4}


def test_settings_follow_their_annotations(demo, tmp_path):
    assert TrainingSettings(same_attribute_weight=0, tensorboard="logs").tensorboard.name == "logs"
    for wrong in ({"recipe": "Paper"}, {"steps": 0}, {"learning_rate": float("nan")}, {"size": 60}, {"seed": -1}):
        with pytest.raises(UserError, match=f"{next(iter(wrong))} cannot be"):
            train(demo, [RACE], TrainingSettings(**wrong), out=tmp_path)
    with pytest.raises(UserError, match="draws cannot be"):
        EvaluationSettings(draws="Balanced")
