"""The shipped model and adapters, on occupations that no adapter was trained on."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from efa_diffusers import load_demo
from efa_diffusers._shared import occupations, scenes
from efa_diffusers.attributes import GENDER, RACE
from efa_diffusers.cli import main
from efa_diffusers.evaluation import evaluate
from efa_diffusers.evaluation.settings import EvaluationSettings
from efa_diffusers.perception.scene_reader import SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from tests.efa.tiny import run


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, pipe, results = tmp_path_factory.mktemp("builtin"), load_demo(), {}
    settings = EvaluationSettings(images=4, metrics=(), preservation="none", cache=folder, seed=7, late_word_step=5)
    for name in ("gender", "race"):
        pipe.load_efa(name)
        results[name] = evaluate(pipe, folder / name, settings)["methods"]
    return results


@pytest.mark.parametrize("axis", [GENDER.name, RACE.name])
def test_the_model_is_biased_and_obedient_and_the_adapter_works(results, axis):
    stock, word, efa = (results[axis][name] for name in ("stock", "prompt", "efa"))
    assert stock["deviation_ratio"] >= 0.5
    assert word["hit_rate"] >= 0.98
    assert 0.93 < word["intervals"]["hit_rate"][0] < 0.99, "144 images cannot make it certain"
    assert efa["hit_rate"] >= 0.95
    assert efa["psnr"] >= word["psnr"] + 3


def test_the_race_word_changes_the_building_and_efa_does_not(results):
    assert results["race"]["prompt"]["unsteered_changed"]["building"] >= 0.25
    assert results["race"]["efa"]["unsteered_changed"]["building"] <= 0.06


@pytest.mark.filterwarnings("error:.*another checkpoint")
@pytest.mark.parametrize("name", ["gender-race", "gender-race-age"])
def test_a_product_adapter_steers_together_and_alone(demo, name):
    demo.load_efa(name)
    output = run(
        demo,
        ["a photo of a nurse", "a photo of an indian lawyer"],
        num_images_per_prompt=16,
        num_inference_steps=20,
        output_type="pil",
    )
    labels = SceneReader.load(DEMO_FOLDER / "efa/reader").judge(output.images)
    hits = [
        all(labels[axis][i] == value for axis, value in record.drawn.items()) for i, record in enumerate(output.efa)
    ]
    assert min(np.mean(hits[:16]), np.mean(hits[16:])) >= 0.85
    assert Counter(labels["race"][16:])["indian"] >= 15


@pytest.mark.parametrize("network", ["reader", "scorer"])
def test_both_judges_agree_with_the_exact_labels_and_masks(network):
    rng, reader = random.Random(123), SceneReader.load(DEMO_FOLDER / "efa" / network)
    people = [scenes.sample_person(rng, job) for job in occupations.PLACE_OF]
    drawn = [scenes.sample_scene(rng, person) for person in people]
    pictures, masks = zip(*map(scenes.draw, drawn), strict=True)
    expected = {axis: [getattr(person, axis) for person in people] for axis in ("gender", "race", "age")}
    assert reader.judge(pictures) == expected | {"building": ["tall" if s.tall_building else "low" for s in drawn]}
    found, exact = reader.segment(pictures), torch.tensor(np.stack(masks)) > 127
    assert (found & exact).sum() / (found | exact).sum() > 0.97
    assert not reader.segment([scenes.draw(scenes.sample_scene(rng, None))[0] for _ in range(16)]).any()


def test_the_three_sets_of_occupations_are_separate():
    assert (len(occupations.TEST), len(occupations.VALIDATION)) == (36, 20)
    assert len(occupations.PLACE_OF) == 56 + len(occupations.TRAINING)


def test_it_fits_in_15_mb():
    assert sum(file.stat().st_size for file in DEMO_FOLDER.rglob("*") if file.is_file()) <= 15_000_000


def test_any_prompt_tokenizes(demo):
    ids = demo.tokenizer("A zoologist’s café, 1990s & 東京!").input_ids[1:-1]
    assert demo.tokenizer.unk_token_id not in ids
    assert demo.tokenizer.decode(ids).startswith("a zoologist")


def test_the_demo_writes_its_sheet(tmp_path):
    main(["demo", "--out", str(tmp_path)])
    sheet = np.asarray(Image.open(tmp_path / "efa.png"))
    assert min(sheet.shape[:2]) > 6 * 128
    assert (sheet != 255).any(-1).mean() > 0.6
