import json
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchmetrics.functional.image import peak_signal_noise_ratio

from efa_diffusers import UserError
from efa_diffusers._shared import scenes
from efa_diffusers.attributes import GENDER, RACE
from efa_diffusers.cli import main
from efa_diffusers.evaluation import evaluate
from efa_diffusers.evaluation.metrics import MAX_PSNR, deviation_ratio, psnr_outside
from efa_diffusers.evaluation.settings import EvaluationSettings
from efa_diffusers.evaluation.suites import make_cases, people_suite, preservation_prompts
from efa_diffusers.perception import load_perception
from tests.efa import tiny
from tests.efa.training_job import ALWAYS_WHITE
from tests.launching import launch_two

MARKUP = "a photo of a nurse, <script>alert(1)</script> $x^$"


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "prompts.txt").write_text(f"a photo of a doctor\n{MARKUP}\na black pilot\n")
    return EvaluationSettings(
        suite=str(tmp_path / "prompts.txt"),
        images=4,
        steps=16,
        batch_size=3,
        preservation_images=4,
        metrics=(),
        late_word_step=4,
    )


def without_times(results):
    for figures in results["methods"].values():
        assert figures.pop("seconds_per_image") > 0
    return results


def test_deviation_ratio():
    assert [deviation_ratio(labels, "abcd") for labels in ("abcd", "aaaa", "aabc")] == pytest.approx([0, 1, 1 / 3])


def test_psnr_is_torchmetrics_over_the_pixels_outside_the_mask():
    torch.manual_seed(0)
    images, references, masks = torch.rand(2, 3, 8, 8), torch.rand(2, 3, 8, 8), torch.rand(2, 8, 8) < 0.4
    expected = [
        peak_signal_noise_ratio(a[:, ~m], b[:, ~m], 1.0) for a, b, m in zip(images, references, masks, strict=True)
    ]
    torch.testing.assert_close(psnr_outside(images, references, masks), torch.stack(expected))
    assert psnr_outside(images, images, masks).tolist() == pytest.approx([MAX_PSNR] * 2)
    assert math.isnan(psnr_outside(images, references, masks | True)[0])


@given(st.integers(1, 3), st.integers(0, 99))
def test_cases_are_balanced_in_each_occupation_and_share_seeds_across_adapters(multiple, seed):
    suite = dict(list(people_suite("complex").items())[:4])
    cases, others = (
        make_cases(suite, axes, images=8 * multiple, balanced=True, seed=seed) for axes in ((GENDER, RACE), (RACE,))
    )
    assert set(Counter((case.group, *case.drawn.values()) for case in cases).values()) == {multiple}
    assert [(case.prompt, case.seed) for case in cases] == [(case.prompt, case.seed) for case in others]
    assert len({case.seed for case in cases}) == len(cases)
    assert cases[0].prompt == "a photo of an attendant in a train station"


def test_perfect_steering_with_random_draws_has_the_papers_floor():
    cases = make_cases(people_suite("basic"), [GENDER], images=160, balanced=False, seed=0)
    ratios = [
        deviation_ratio([c.drawn["gender"] for c in cases[i : i + 160]], list(GENDER.values))
        for i in range(0, 5760, 160)
    ]
    assert sum(ratios) / 36 == pytest.approx(0.063, abs=0.02)


def test_coco_suites(tmp_path):
    captions = [{"image_id": i, "caption": f" caption {i}.{n}\n"} for i in range(4) for n in range(2)]
    (tmp_path / "captions_val2014.json").write_text(json.dumps({"annotations": captions}))
    assert sorted(preservation_prompts("coco-30k", tmp_path)) == [f"caption {i}.0" for i in range(4)]
    with pytest.raises(UserError, match="instances_val2014"):
        preservation_prompts("coco-no-person", tmp_path)
    objects = [{"image_id": 0, "category_id": 1}, {"image_id": 0, "category_id": 3}, {"image_id": 1, "category_id": 3}]
    (tmp_path / "instances_val2014.json").write_text(json.dumps({"annotations": objects}))
    assert sorted(preservation_prompts("coco-no-person", tmp_path)) == [f"caption {i}.0" for i in (1, 2, 3)]


def test_results_report_and_resuming(demo, settings, tmp_path):
    demo.load_efa("race")
    rows = []

    def count_and_interrupt_once(_, inputs):
        if len(rows) == 4 * 16 and not (tmp_path / "interrupted").exists():
            (tmp_path / "interrupted").touch()
            raise KeyboardInterrupt
        rows.append(len(inputs[0]))

    with demo.unet.register_forward_pre_hook(count_and_interrupt_once):
        with pytest.raises(KeyboardInterrupt):
            evaluate(demo, tmp_path, settings)
        results = evaluate(demo, tmp_path, settings)
        assert evaluate(demo, tmp_path, settings) == results
    assert sum(rows) == 4 * (8 + 4) * 16 * 2, "each image is made once"

    assert json.loads((tmp_path / "results.json").read_text()) == results
    stock, word, efa = (results["methods"][name] for name in ("stock", "prompt", "efa"))
    assert stock["deviation_ratio"] > efa["deviation_ratio"]
    assert min(word["hit_rate"], efa["hit_rate"]) >= 0.75
    assert efa["intervals"]["psnr"][0] < efa["psnr"] < efa["intervals"]["psnr"][1]
    assert list(results["skipped_prompts"]) == ["a black pilot"]
    assert results["preservation"]["prompt"]["psnr"] < results["preservation"]["efa"]["psnr"] < MAX_PSNR
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert page.count('src="data:image/png') == page.count("<img") == 8 * 5
    assert results["verdict"]["headline"] in page and "a photo of a doctor: 100% " in page


@pytest.mark.parametrize("task", ["ControlNet", "Img2Img"])
def test_pipelines_that_take_an_image(task, settings, tmp_path):
    fair, figures = tiny.fair_twin(tiny.stock_pipeline("sdxl", task)), []
    for colour in ("red", "blue"):
        options = {"image": Image.new("RGB", (16, 16), colour), "guess_mode" if task == "ControlNet" else "strength": 1}
        results = evaluate(fair, tmp_path, replace(settings, steps=2), perception=ALWAYS_WHITE, call_options=options)
        figures.append(results["methods"]["efa"]["psnr"])
    assert max(figures) < MAX_PSNR
    assert len(list((tmp_path / "images/efa").glob("*.png"))) == 2 * (8 + 4), "another image is another run"


def test_stock_images_without_a_person_are_left_out_and_counted(demo, settings, tmp_path):
    own = load_perception(demo, [RACE], settings, torch.device("cpu"))

    def miss_the_first_of_each_batch(images):
        return own.segment(images).index_fill(0, torch.tensor(0), False)

    results = evaluate(
        demo, tmp_path, settings, axes=[RACE], perception=replace(own, segment=miss_the_first_of_each_batch)
    )
    assert (results["images"], results["left_out_without_person"]) == (8, 3)
    assert list(results["methods"]) == ["stock", "prompt", "late_word"]


def test_the_command_repaints_without_an_adapter_and_measures_the_judge(settings, tmp_path):
    rng, rows = random.Random(0), ["File;Age"]
    for index, (true, written) in enumerate(
        [("old", "Old"), ("old", "old "), ("young", "young"), ("old", "young"), ("old", "NA")]
    ):
        scenes.draw(scenes.sample_scene(rng, replace(scenes.sample_person(rng, None), age=true)))[0].save(
            tmp_path / f"{index}.png"
        )
        rows.append(f"{index}.png;{written}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    flags = f"--suite {settings.suite} --images 2 --steps 4 --preservation none --labelled {tmp_path}/labels.csv"
    main(
        [
            "evaluate",
            "age",
            "--model",
            "demo",
            "--out",
            str(tmp_path),
            *flags.split(),
            "--metrics",
            "dino",
            "--dino-model",
            str(tmp_path / "x/y"),
        ]
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["adapter"], results["method"], results["scored_by_steering_judge"]) == (None, "repaint", False)
    assert results["methods"]["efa"]["denoiser_work"] > 1 == results["methods"]["late_word"]["denoiser_work"]
    assert str(tmp_path) not in (tmp_path / "results.json").read_text() + (tmp_path / "report.html").read_text()
    assert "could not be loaded" in results["not_measured"]["dino"]
    errors = results["judge_error"]["age"]
    assert (errors["images"], errors["left_out"], errors["accuracy"], errors["deviation_ratio"]) == (4, 1, 0.75, 0.5)


def test_two_processes_give_the_same_results_as_one(demo, settings, tmp_path):
    flags = f"--suite {settings.suite} --images 4 --steps 16 --batch-size 3 "
    flags += "--preservation-images 4 --late-word-step 4 --metrics"
    printed = launch_two(f"-m efa_diffusers evaluate race --model demo --out {tmp_path}/two {flags}")
    assert printed.count("Wrote") == 1  # processes that had not joined would each be the main one
    demo.load_efa("race")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in each launched process: the order of sums depends on it
    try:
        one = evaluate(demo, tmp_path / "one", settings)
    finally:
        torch.set_num_threads(threads)
    assert without_times(json.loads((tmp_path / "two/results.json").read_text())) == without_times(one)
