"""Groups in `efa generate` and `efa evaluate`."""

from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

from efa_diffusers.attributes import RACE
from efa_diffusers.evaluation import Case, EvaluationSettings, evaluate
from efa_diffusers.evaluation.methods import group_planner, with_words
from efa_diffusers.evaluation.suites import make_cases, people_suite
from efa_diffusers.evaluation.summary import fairness_figures
from efa_diffusers.planning.carrying import record_in
from efa_diffusers.runs.generation import generate_run
from efa_diffusers.runs.settings import SamplingSettings
from tests.efa.test_groups import THREE, fair_group
from tests.efa.tiny import DOCTOR

RACES = list(RACE.values)


def group_of(*races, prompt=THREE):
    return Case(prompt=prompt, group="doctor", seed=0, drawn={}, people=tuple({"race": race} for race in races))


@pytest.mark.parametrize(
    ("prompt", "count", "worded"),
    [
        ("a photo of two secretaries at work", 2, "a photo of an asian secretary and a black secretary at work"),
        ("a doctor and two nurses", 3, "an asian doctor and a black nurse and a white nurse"),
        (
            "a photo of three salespeople",
            3,
            "a photo of an asian salesperson, a black salesperson and a white salesperson",
        ),
        ("a team of engineers", 2, "a team of engineers, an asian person and a black person"),
    ],
)
def test_the_word_lists_a_groups_people(fair, prompt, count, worded):
    assert with_words(fair, group_of(*["asian", "black", "white"][:count], prompt=prompt), [RACE]) == worded


@pytest.mark.parametrize("name", ["groups", "groups-validation"])
def test_the_suites_are_read_as_groups_and_balanced_in_each_occupation(fair, name):
    cases = make_cases(
        people_suite(name), [RACE], images=12, balanced=True, seed=0, plan_group=group_planner(fair, [RACE])
    )
    assert {len(case.people) for case in cases} == {2, 3, 4}
    counts = Counter((case.group, person["race"]) for case in cases for person in case.people)
    assert all(len({counts[case.group, race] for race in RACES}) == 1 for case in cases)


def test_figures_count_each_person_against_their_own_draw_and_their_stock_self():
    def people(*races, at=(0, 1, 2), age="young"):
        boxes = [(20 * place, 0, 20 * place + 16, 16) for place in at]
        return [{"labels": {"race": r, "age": age}, "box": b} for r, b in zip(races, boxes, strict=False)]

    def table(work, *images):
        rows = {"people": images, "steered": None, "blocked": False, "seconds_per_image": 1, "denoiser_rows": work}
        return pd.DataFrame(rows | {"psnr": [10, 20, 60], "differs": True})

    tables = {
        "stock": table([1, 1, 1], people(*["white"] * 3), people(*["white"] * 3), people("white", "black")),
        "own": table(
            [2, 4, 1],
            people("black", "white", "asian"),  # the first two have changed places
            people("white", "indian", at=(0, 2), age="old"),  # the middle one is lost
            people("white", "black"),
        ),
    }
    cases = [group_of("white", "black", "asian"), group_of("white", "black", "indian"), group_of("white", "black")]
    experiment = SimpleNamespace(cases=cases, stock="stock", measure=tables.get)
    figures = fairness_figures(experiment, "own", [RACE], 0)
    groups = figures["groups"]
    assert (figures["hit_rate"], groups["hit_rate_in_any_order"], figures["psnr_changed"]) == (5 / 8, 7 / 8, 15)
    assert (groups["count_unchanged"], groups["labels_kept"], groups["variety"]) == (2 / 3, 2 / 4, 1)
    assert [each["hit_rate"] for each in groups["by_position"]] == [2 / 3, 2 / 4, 1]
    assert {size: each["denoiser_work"] for size, each in groups["by_size"].items()} == {"2": 1, "3": 3}
    assert fairness_figures(experiment, "stock", [RACE], 0)["groups"]["all_alike"] == 2 / 3

    # Where a method records boxes, they say whose draw is whose, and somebody with none is a miss.
    tables["own"]["steered"] = [None, None, [{"drawn": {"race": "black"}, "box": (22, 0, 36, 16)}]]
    by_size = fairness_figures(experiment, "own", [RACE], 0)["groups"]["by_size"]
    assert [each["hit_rate"] for each in by_size["2"]["by_position"]] == [0, 1]


def test_a_suite_of_groups_and_single_people(stock, tmp_path):
    fair, script = fair_group(stock)
    (tmp_path / "prompts.txt").write_text(f"{THREE}\n{DOCTOR}\ntwo black pilots")
    sizes = {"images": 4, "steps": 3, "width": 48, "height": 16, "preservation_images": 2, "late_word_step": 1}
    settings = EvaluationSettings(suite=str(tmp_path / "prompts.txt"), metrics=(), **sizes)
    results = evaluate(fair, tmp_path, settings, perception=script.perception)
    efa = results["methods"]["efa"]
    assert list(results["skipped_prompts"]) == ["two black pilots"] and list(efa["groups"]["by_size"]) == ["3"]
    # The judge sees everybody as white, so exactly the balanced quarter are hits.
    assert [(each["people"], each["hit_rate"]) for each in efa["groups"]["by_position"]] == [(4, 0.25)] * 3
    assert efa["groups"]["denoiser_work"] > efa["denoiser_work"] > 1 and efa["groups"]["all_alike"] == 1
    page = (tmp_path / "report.html").read_text()
    assert results["verdict"]["good"] is False and "too low to trust" in page and "Miss: white, white, white" in page


def test_a_run_lists_each_person(stock, tmp_path):
    def generate(out, batch_size):
        settings, efa = (
            SamplingSettings(width=48, height=16, batch_size=batch_size),
            {"efa_scale": 1, "efa_check": True},
        )
        manifest = generate_run(fair_group(stock)[0], [THREE], out, settings, images=4, steps=2, **efa)
        return manifest, pd.read_csv(out / "people.csv", keep_default_na=False)

    manifest, people = generate(tmp_path / "a", 3)
    assert set(manifest["people"]) == {3} and set(manifest["missed"]) == {"yes"}
    assert Counter(zip(people["position"], people["race"], strict=True)) == {
        (n, r): 1 for n in (1, 2, 3) for r in RACES
    }
    assert list(people["missed"] == "") == list(people["race"] == "white") and list(people["left"][:3]) == [0, 16, 32]
    record = record_in(Image.open(tmp_path / "a/000001.png"))
    assert [person.drawn["race"] for person in record.people] == list(people["race"][3:6])
    assert generate(tmp_path / "b", 1)[1].equals(people)
