from dataclasses import replace

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, demographic_parity_difference, equalized_odds_difference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from vit_headfair.auditing.answers import Answers
from vit_headfair.auditing.metrics import compare, measure
from vit_headfair.data.examples import Grouping


def answers(logits, labels, groups, people=None):
    probabilities = softmax(logits, 1)[:, None]
    return Answers(
        labels=labels[:, None],
        decisions=probabilities.argmax(2),
        scores=probabilities,
        probabilities=probabilities,
        classes=list(map(str, range(logits.shape[1]))),
        groupings={"g": Grouping(groups, list("abc"))},
        people=people,
    )


def measured(*arguments):
    return measure(answers(*arguments), min_cell=10, seed=0)


def world(seed, classes=2, rows=400):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(classes, size=rows), rng.integers(3, size=rows)
    return (rng.normal(size=(rows, classes)) + np.eye(classes)[labels] * groups[:, None]).round(1), labels, groups


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
@pytest.mark.parametrize("classes", [2, 3])
def test_figures_agree_with_fairlearn_and_scikit_learn(classes, seed):
    logits, labels, groups = world(seed, classes)
    decisions, results = softmax(logits, 1).argmax(1), measured(logits, labels, groups)
    cells = MetricFrame(
        metrics=sk.accuracy_score, y_true=labels, y_pred=decisions, sensitive_features=3 * labels + groups
    )
    assert results["worst_group_accuracy"] == pytest.approx(cells.group_min())
    gaps = {"equalized_odds_gap": equalized_odds_difference, "demographic_parity_gap": demographic_parity_difference}
    for key, gap in gaps.items():
        expected = max(gap(labels == c, decisions == c, sensitive_features=groups) for c in range(classes))
        assert results[key] == pytest.approx(expected)
    mean = {"average": "binary" if classes == 2 else "macro"}
    for code, group in enumerate(results["groups"]):
        y, given_, p = labels[groups == code], decisions[groups == code], softmax(logits, 1)[groups == code]
        clear = [sk.recall_score(y != c, given_ != c) for c in range(classes)]
        expected = {
            "accuracy": sk.accuracy_score(y, given_),
            "map": sk.average_precision_score(np.eye(classes)[y], p),
            "auroc": sk.roc_auc_score(np.eye(classes)[y], p),
            "sensitivity": sk.recall_score(y, given_, **mean),
            "specificity": clear[1] if classes == 2 else np.mean(clear),
            "ppv": sk.precision_score(y, given_, **mean),
            "brier": sk.brier_score_loss(y, p),
        }
        assert {key: group[key] for key in expected} == pytest.approx(expected)
        assert group["confusion_matrix"] == sk.confusion_matrix(y, given_).tolist()
        happened, said = calibration_curve(
            *((y, p[:, 1]) if classes == 2 else (y == given_, p.max(1))), n_bins=10, strategy="uniform"
        )
        sizes = [each["count"] for each in group["calibration_curve"]]
        assert group["calibration_error"] == pytest.approx(np.average(abs(happened - said), weights=sizes))
    assert results == measured(logits, labels, groups)


@pytest.mark.parametrize("repeats", [1, 5])
def test_intervals_are_as_wide_as_the_figures_vary(repeats):
    """Each person's row is repeated, which must not narrow anything. The second model is a noisy twin."""
    keys = ("accuracy", "auroc", "map", "brier", "sensitivity", "specificity", "ppv", "balanced_accuracy")
    changes = ("accuracy", "auroc", "map", "balanced_accuracy", "worst_group_accuracy")
    values, widths = [], []
    for seed in range(120):
        logits, labels, groups = world(seed, rows=300)
        other, people = (
            logits + np.random.default_rng(seed + 999).normal(0, 0.5, logits.shape),
            np.arange(300).repeat(repeats),
        )
        after, before = (answers(each[people], labels[people], groups[people], people) for each in (logits, other))
        sides = (measure(after, min_cell=10, seed=0), keys), (compare(after, before, min_cell=10, seed=0), changes)
        values.append([side[key] for side, names in sides for key in names])
        widths.append([np.ptp(side[f"{key}_interval"]) for side, names in sides for key in names])
    np.testing.assert_allclose(np.mean(widths, 0), 3.92 * np.std(values, 0), rtol=0.25)


def test_tiny_and_empty_cells_neither_rank_nor_look_fair():
    labels, groups = np.array([0, 1] * 20 + [0, 0]), np.array([0] * 40 + [1, 1])
    results = measured(np.eye(2)[np.r_[labels[:40], 1, 1]], labels, groups)
    assert results["worst_group_accuracy"] == 1 and results["worst_group_accuracy_interval"][0] < 0.9
    assert results["auroc_interval"][0] < 0.9
    assert results["equalized_odds_gap"] is None and results["demographic_parity_gap"] is None
    assert [(g["status"], g["accuracy"], g["map"]) for g in results["groups"][1:]] == [
        ("too small", 0, None),
        ("empty", None, None),
    ]


@pytest.mark.parametrize("groups", [2, 3])
def test_odds_cannot_be_compared_with_a_group_that_has_no_positives(groups):
    labels = np.r_[np.zeros(40, int), np.arange(40 * (groups - 1)) % 2]
    results = measured(np.eye(2)[labels], labels, np.arange(groups).repeat(40))
    assert (results["equalized_odds_gap"], results["false_positive_rate_gap"]) == (None, 0)


def test_a_few_ranked_cells_among_many_give_no_worst_group():
    labels = np.r_[np.zeros(30, int), np.arange(20)]
    results = measured(np.eye(20)[labels], labels, np.arange(50) % 2)
    assert (results["worst_group_accuracy"], results["ranked_cells"], results["filled_cells"]) == (None, 2, 21)


def test_multi_label_figures_skip_unknown_answers():
    rng = np.random.default_rng(0)
    labels, groups = rng.integers(-1, 2, (300, 3)), rng.integers(3, size=300)
    p = softmax(np.stack([0 * labels, rng.normal(labels - 0.5)], 2), 2)
    own = replace(answers(p[:, 0], labels[:, 0], groups), is_multi_label=True, classes=list("xyz"))
    results = measure(
        replace(own, labels=labels, decisions=p.argmax(2), scores=p, probabilities=p), min_cell=10, seed=0
    )
    areas = [sk.roc_auc_score(y[y >= 0], s[y >= 0]) for y, s in zip(labels.T, p[:, :, 1].T, strict=True)]
    assert [each["auroc"] for each in results["by_class"].values()] == pytest.approx(areas)
    assert results["auroc"] == pytest.approx(np.mean(areas))
    assert results["worst_group_accuracy"] == min(each["worst_group_accuracy"] for each in results["by_class"].values())
    assert results["equalized_odds_gap"] == max(each["equalized_odds_gap"] for each in results["by_class"].values())
