"""Auditing a table of scores, and the bounds that make it a gate."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from efa_diffusers._shared.errors import UserError
from vit_headfair import Bounds, audit_predictions
from vit_headfair.cli import main


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    y, g = rng.integers(2, size=800), rng.choice(["a", "b"], 800)
    p = 1 / (1 + np.exp(-rng.normal((2 * y - 1) * np.where(g == "a", 2.5, 0.5))))
    return pd.DataFrame({"p": p.round(2), "y": y, "g": g})


def results(table, **options):
    return audit_predictions(table, **{"label": "y", "group": "g", "score": "p"} | options).results


def test_the_command_needs_no_model_keeps_its_input_and_fails_on_a_bound(table, tmp_path, capsys):
    table.to_csv(tmp_path / "scores.csv", sep=";", decimal=",", index=False)
    saved = (tmp_path / "scores.csv").read_bytes()
    command = f"audit --predictions {tmp_path}/scores.csv --score p --label y --group g --out {tmp_path}".split()
    main([*command, "--threshold", "0.3", "--min-worst-group", "0.2", "--overwrite"])
    written = json.loads((tmp_path / "results.json").read_text())
    assert written["auroc"] == pytest.approx(roc_auc_score(table["y"], table["p"]))
    assert written["accuracy"] == ((table["p"] >= 0.3) == table["y"]).mean()
    assert written["verdict"]["outcome"] == "uneven" and str(tmp_path) not in (tmp_path / "report.html").read_text()
    for bound in ("--min-worst-group=0.8", "--max-equalized-odds-gap=0.1"):
        with pytest.raises(SystemExit, match="3"):
            main([*command, bound])
        assert "FAILED" in capsys.readouterr().err and "Failed:" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "scores.csv").read_bytes() == saved


def test_what_cannot_be_measured_keeps_no_bound(table):
    def passed(rows, **bounds):
        return audit_predictions(rows, label="y", group="g", score="p", bounds=Bounds(**bounds)).passed

    assert passed(table, min_worst_group=0.5) and not passed(table.head(12), min_worst_group=0)
    assert not passed(table[(table["g"] == "a") | (table["y"] == 0)], max_equalized_odds_gap=1)
    assert not passed(pd.concat([table, pd.DataFrame({"p": [0.0] * 8, "y": 1, "g": "c"})]), min_worst_group=0.5)


def test_the_verdict_says_when_the_new_model_is_worse(table):
    table["old"] = table["y"] * 0.8 + 0.1
    worse, better = results(table, before_score="old"), results(table, score="old", before_score="p")
    assert (worse["verdict"]["outcome"], better["verdict"]["outcome"]) == ("worse", "better")
    assert "worse off" in worse["verdict"]["headline"]
    assert results(table, before_score="p")["verdict"]["outcome"] == "unchanged"
    assert results(table.assign(g=np.arange(800) % 4))["verdict"]["outcome"] == "even"


def test_the_positive_class_is_found_or_asked_for(table):
    expected = results(table)["sensitivity"]
    named = table.assign(y=table["y"].map({0: "normal", 1: "abnormal"}), z=table["y"].map({0: "dog", 1: "cat"}))
    assert results(named)["sensitivity"] == expected
    assert results(named.assign(p_cat=named["p"]), label="z", score="p_cat")["sensitivity"] == expected
    assert results(named, label="z", positive="Cat")["sensitivity"] == expected
    with pytest.raises(UserError, match="--positive"):
        results(named, label="z")


def test_columns_for_each_class_predicted_classes_and_several_labels(table):
    table = table.assign(
        p_0=1 - table["p"] - 1e-9, p_1=table["p"], guess=table["p"] >= 0.5, y2=table["y"], p_y=table["p"]
    )
    expected = results(table)["accuracy"]
    assert results(table, score=["p_1", "p_0"])["accuracy"] == expected
    decided = results(table.assign(guess=table["guess"].astype(int)), score=(), prediction="guess")
    assert (decided["accuracy"], decided["auroc"]) == (expected, None)
    both = results(table.assign(p_y2=1 - table["p"]), label=["y", "y2"], score=["p_y2", "p_y"])["by_class"]
    assert both["y"]["auroc"] == pytest.approx(1 - both["y2"]["auroc"]) and both["y"]["accuracy"] == expected


def test_scores_that_are_no_probabilities_or_no_numbers(table):
    with pytest.raises(UserError, match="need a --threshold"):
        results(table.assign(p=table["p"] * 100))
    scaled = results(table.assign(p=table["p"] * 100), threshold=50)
    assert (scaled["accuracy"], scaled["brier"]) == (results(table)["accuracy"], None)
    with pytest.raises(UserError, match="row 3: its p is 'n/a'"):
        results(table.assign(p=table["p"].astype(str).mask(table.index == 3, "n/a")))


def test_people_widen_the_intervals(table):
    repeated = table.assign(PatientID=table.index).loc[table.index.repeat(4)]
    once, four, unaware = results(table), results(repeated), results(repeated, person="none")
    for key in ("accuracy_interval", "auroc_interval", "sensitivity_interval"):
        assert four[key] == pytest.approx(once[key]) and np.ptp(unaware[key]) < 0.6 * np.ptp(once[key])


def test_numbers_go_into_bands(table):
    table["age"] = np.arange(800) % 80

    def groups(spec):
        return {group["group"]: group["count"] for group in results(table, group=spec)["groups"]}

    assert groups("Age:18,65") == {"under 18": 180, "18 to 64": 470, "65 and over": 150}
    assert groups("age") == {"under 20": 200, "20 to 39": 200, "40 to 59": 200, "60 and over": 200}
    table["site"] = table["age"]
    assert len(groups("site")) == 80
