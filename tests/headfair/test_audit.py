import json

import numpy as np
import pytest
import timm
from fairlearn.metrics import MetricFrame, demographic_parity_difference, equalized_odds_difference
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, average_precision_score

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import examples, rows, shortcut_model, stirred, tiny
from vit_headfair.auditing.metrics import measure
from vit_headfair.data.batches import Preprocessor
from vit_headfair.data.examples import Grouping
from vit_headfair.fitting.sampling import weighted_loss


def measured(scores, labels, groups, names="abc", seed=0):
    classes = list(map(str, range(scores.shape[1])))
    return measure(scores, labels, classes, {"g": Grouping(groups, list(names))}, min_cell=10, seed=seed)


@settings(derandomize=True, max_examples=4, deadline=None, database=None)
@given(seed=st.integers(0, 10**6))
@pytest.mark.parametrize("classes", [2, 3])
def test_metrics_agree_with_fairlearn_and_scikit_learn(classes, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(classes, size=400), rng.integers(3, size=400)
    scores = (rng.normal(size=(400, classes)) + np.eye(classes)[labels] * groups[:, None]).round(1)  # with ties
    predictions, results = scores.argmax(1), measured(scores, labels, groups)

    cells = MetricFrame(
        metrics=accuracy_score, y_true=labels, y_pred=predictions, sensitive_features=3 * labels + groups
    )
    assert results["worst_group_accuracy"] == pytest.approx(cells.group_min())
    gaps = {"equalized_odds_gap": equalized_odds_difference, "demographic_parity_gap": demographic_parity_difference}
    for key, gap in gaps.items():
        expected = max(gap(labels == c, predictions == c, sensitive_features=groups) for c in range(classes))
        assert results[key] == pytest.approx(expected)
    for code, group in enumerate(results["groups"]):
        own = groups == code
        assert group["accuracy"] == pytest.approx(accuracy_score(labels[own], predictions[own]))
        assert group["map"] == pytest.approx(average_precision_score(np.eye(classes)[labels[own]], scores[own]))
    assert results == measured(scores, labels, groups)


def test_tiny_and_empty_cells_neither_rank_nor_look_fair():
    labels, groups = np.array([0, 1] * 20 + [0, 0]), np.array([0] * 40 + [1, 1])
    results = measured(np.eye(2)[np.r_[labels[:40], 1, 1]], labels, groups)
    assert results["worst_group_accuracy"] == 1 and results["worst_group_accuracy_interval"][0] < 0.9
    assert results["equalized_odds_gap"] is None and results["demographic_parity_gap"] is None
    assert [(g["status"], g["accuracy"], g["map"]) for g in results["groups"][1:]] == [
        ("too small", 0, None),
        ("empty", None, None),
    ]
    assert measured(np.eye(2), np.arange(2), np.arange(2))["worst_group_accuracy"] is None


def test_it_finds_the_shortcut_and_says_which_rows_it_scored():
    results = vit_headfair.audit(shortcut_model(), examples(), heads=False).results
    assert (results["accuracy"], results["worst_group_accuracy"], results["equalized_odds_gap"]) == (0.5, 0, 1)
    assert results["rows"] == {"choice": "held-out", "count": 48, "of": 236, "description": "the test split"}
    assert "no record" in results["notices"][0]


def test_classes_are_matched_by_name():
    def named(*names):
        model = shortcut_model()
        model.pretrained_cfg["label_names"] = names
        return model

    def accuracy(model, **arguments):
        return vit_headfair.audit(model, examples(), rows="train", heads=False, **arguments).results["accuracy"]

    assert (accuracy(named("DIM", "Lit")), accuracy(named("lit", "dim"))) == (120 / 140, 20 / 140)
    assert accuracy(named("off", "on"), classes=["dim", "lit"]) == 120 / 140
    with pytest.raises(UserError, match="no class 'dim'"):
        accuracy(named("off", "on"))


def test_harm_is_the_slope_of_the_balanced_loss():
    model = vit_headfair.prune_heads(stirred(tiny()), {0: [1]})
    report = vit_headfair.audit(model, examples())
    batch = Preprocessor(model).batch(report.heads.examples, np.arange(48))
    full = weighted_loss(model(batch.images), batch.labels, 1)
    model.blocks[1].attn.norm.weight.data[2] *= 0.99
    slope = 100 * (full - weighted_loss(model(batch.images), batch.labels, 1)).item()
    assert report.results["heads"]["harm"][1][2] == pytest.approx(slope, rel=0.05)
    assert report.results["heads"]["harm"][0][1] is None


def test_a_uniform_head_scores_zero_once_corrected_and_treats_groups_alike():
    model, mask = stirred(tiny()), np.ones((32, 32))
    model.blocks[0].attn.qkv.weight.data[:8] = model.blocks[0].attn.qkv.bias.data[:8] = 0
    model.blocks[0].region_bias.weight.data[0] = 0
    heads = vit_headfair.audit(model, examples([row | {"mask": mask} for row in rows()], mask="mask")).results["heads"]
    assert heads["region_score"][0][0] == pytest.approx(15 / 17, abs=1e-5)
    assert (heads["region_excess"][0][0], heads["group_difference"][0][0]) == pytest.approx((0, 0), abs=1e-5)
    assert heads["group_difference"][0][1] > 0.01


def test_an_audit_of_a_stock_vit_repeats_exactly():
    model = shortcut_model()
    first, second = (vit_headfair.audit(model, examples()).results for _ in range(2))
    assert first == second and first["heads"]["region_source"] == "regions learned from these rows"


def test_any_classifier_can_be_audited(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    vit_headfair.audit(vit_headfair.load(tmp_path), examples(), before=shortcut_model()).save(tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["before"]["worst_group_accuracy"] == 0 and "heads" not in results
    assert any("no head maps" in notice for notice in results["notices"])


def test_users_text_stays_text(tmp_path):
    nasty = "<script>alert(1)</script> $\\oops$ {{7*7}}\n\n![](x)"
    items = [row | {key: nasty + row[key] for key in ("light", "hue")} for row in rows()]
    model = tiny(pretrained_cfg_overlay={"label_names": [nasty + "dim", nasty + "lit"]})
    report = vit_headfair.audit(model, examples(items))
    vit_headfair.save(model, tmp_path, results=report.results)
    page, card = report.save(tmp_path).read_text(), (tmp_path / "README.md").read_text()
    for text in (page, card):
        assert "<script" not in text and "&lt;script&gt;" in text and "{{7*7}}" in text and "\n![]" not in text
    assert page.count("src=") == page.count('src="data:image/png') > 2
