"""Matching classes; one logit, several labels and a few classes of many; calibrated probabilities."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.testing import assert_close

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import (
    examples,
    images,
    named,
    quickly,
    resnet,
    rows,
    shortcut_model,
    stirred,
    tiny,
    write_table,
)
from vit_headfair.model.last_layer import set_classifier
from vit_headfair.model.metadata import amend
from vit_headfair.training import gated


def with_names(model, names):
    model.pretrained_cfg["label_names"] = names
    return model


def one_logit(names=None):
    model = shortcut_model()
    set_classifier(model, model.head.weight.diff(dim=0), model.head.bias.diff())
    return with_names(model, names)


def accuracy(model, data=None, **options):
    return vit_headfair.audit(model, data or examples(), rows="train", heads=False, **options).results["accuracy"]


def test_before_is_the_users_model_or_training_is_refused():
    renamed = with_names(shortcut_model(), ["off", "on"])
    with pytest.raises(UserError, match=r"no class 'dim', 'lit'.*--classes.*--new-classifier"):
        quickly(renamed)
    for classes in (["dim", "lit"], ["on=lit", "0=dim"]):
        trained = quickly(renamed, settings={"steps": 1}, classes=classes)
        assert not trained.start_was_fitted and accuracy(trained.start) == 120 / 140
    results = quickly(renamed, settings={"steps": 1}, new_classifier=True).audit().results
    assert results["before_model"].startswith("a plain linear classifier on")


def test_an_order_that_the_answers_contradict_is_refused():
    unnamed = with_names(shortcut_model(), ["LABEL_0", "LABEL_1"])
    assert accuracy(unnamed) == 120 / 140
    backwards = examples([row | {"light": {"dim": "z", "lit": "a"}[row["light"]]} for row in rows()])
    for command in (accuracy, quickly):
        with pytest.raises(UserError, match="--classes z a"):
            command(unnamed, backwards)


def test_imagenet_is_a_backbone_unless_it_has_the_classes():
    assert quickly(tiny(num_classes=1000), settings={"steps": 1}).model.num_classes == 2
    numbered = examples([row | {"light": int(row["light"] == "lit")} for row in rows()])
    assert quickly(tiny(num_classes=1000), numbered, {"steps": 1}).start_was_fitted
    birds = examples([row | {"light": {"dim": "Ostrich", "lit": "n01514859"}[row["light"]]} for row in rows()])
    trained = quickly(tiny(num_classes=1000), birds)
    assert trained.model.head.subset == [8, 9]
    assert trained.model.pretrained_cfg["label_names"][7:11] == ["7", "n01514859", "Ostrich", "10"]
    assert "100% of these images to classes that the data lacks" in str(trained.audit().results["notices"])


@pytest.mark.parametrize("names", [None, ["lit"]])
def test_one_logit_is_a_sigmoid(names, tmp_path):
    model = one_logit(names)
    assert accuracy(model) == 120 / 140
    assert (accuracy(model, positive="dim"), accuracy(model, threshold=0.99999, positive="lit")) == (20 / 140, 0.5)
    write_table(tmp_path, list(rows())[::60])
    own, softmax = (vit_headfair.predict(each, [tmp_path]) for each in (model, shortcut_model()))
    assert own["probability"].tolist() == pytest.approx(softmax["probability"].tolist()) and own["label"].nunique() == 2


def test_one_logit_is_made_fair_at_the_users_threshold_and_keeps_it(tmp_path):
    results = quickly(one_logit(["lit"]), settings={"steps": 20}, threshold=0.05).save(tmp_path / "fair").results
    assert results["threshold"] == 0.05 and results["worst_group_accuracy"] >= 0.9
    model = vit_headfair.load(tmp_path / "fair")
    test_rows = [row for row in rows() if row["split"] == "test"]
    write_table(tmp_path / "test", test_rows)
    answers = vit_headfair.predict(model, [tmp_path / f"test/{n}.png" for n in range(48)], all_classes=True)
    assert model(images()).shape == (3, 1) and (answers["label"] == [row["light"] for row in test_rows]).mean() >= 0.9
    score = answers["score"].where(answers["label"] == "lit", 1 - answers["score"])
    assert ((score >= 0.05) == (answers["label"] == "lit")).all()


def tagged():
    for number, row in enumerate(rows()):
        pixels = np.array(row["image"])
        pixels[:, :6, 1] = 255 * (number % 2)
        tags = {"lit": int(row["light"] == "lit"), "striped": "" if number % 7 == 0 else number % 2}
        yield row | tags | {"image": Image.fromarray(pixels), "tags": "|".join(k for k, v in tags.items() if v)}


def test_multi_label_from_columns_or_lists(tmp_path):
    table = write_table(tmp_path, tagged())
    data = vit_headfair.read_data(table, label=["lit", "striped"], group="hue")
    assert np.array_equal(vit_headfair.read_data(table, label="tags", group="hue").tags, data.tags.clip(0))
    report = quickly(tiny(num_classes=0), data, {"steps": 20}).save(tmp_path / "fair")
    assert report.results["worst_group_accuracy"] >= 0.9 and list(report.results["by_class"]) == ["lit", "striped"]
    model = vit_headfair.load(tmp_path / "fair")
    assert vit_headfair.predict(model, [tmp_path / "0.png", tmp_path / "235.png"])["label"].tolist() == [
        "",
        "lit|striped",
    ]
    one = vit_headfair.read_data(table, label="striped", group="hue", skip_bad_rows=True)
    assert vit_headfair.audit(model, one, heads=False).results["classes"] == ["striped"]


def test_a_softmax_is_not_read_as_sigmoids(tmp_path):
    data = vit_headfair.read_data(write_table(tmp_path, tagged()), label=["lit", "striped"], group="hue")
    model = named(classes=["lit", "striped"])
    amend(model, kind="single-label")
    with pytest.raises(UserError, match="each image one class"):
        vit_headfair.audit(model, data)


def test_fixing_one_label_leaves_the_others_logits(tmp_path):
    model = stirred(named(classes=["other", "lit", "third"]))
    trained = quickly(model, vit_headfair.read_data(write_table(tmp_path, tagged()), label="lit", group="hue"))
    assert_close(trained.model(images())[:, ::2], model(images())[:, ::2])
    assert trained.audit().results["worst_group_accuracy"] >= 0.9


@pytest.mark.parametrize("make", [shortcut_model, resnet])
def test_fixing_two_classes_of_a_thousand_changes_no_other_answer(make, tmp_path):
    model, names = make(), [f"class {number}" for number in range(1000)]
    head = model.get_classifier()
    names[3], names[7], weight, bias = "dim", "lit", 0.05 * torch.randn(1000, head.in_features), torch.zeros(1000)
    weight[[3, 7]], bias[[3, 7]] = head.weight.detach(), head.bias.detach()
    set_classifier(model, weight, bias)
    others = 3 * images(400)
    with torch.no_grad():
        logits = with_names(model, names)(others)
        model.get_classifier().bias[[3, 7]] += (logits.amax(1) - logits[:, [3, 7]].amax(1)).quantile(0.3)
    trained = quickly(model)
    trained.save(tmp_path)
    before, after = (
        model(others).argmax(1),
        timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(others).argmax(1),
    )
    outside = ~torch.isin(before, torch.tensor([3, 7]))
    assert (
        outside.sum() > 200 and torch.equal(before[outside], after[outside]) and set(after[~outside].tolist()) <= {3, 7}
    )
    assert trained.chosen.score.worst >= 0.9 > trained.history[0].score.worst


def test_a_resnet_gets_the_balanced_classifier(tmp_path):
    results = quickly(resnet()).save(tmp_path).results
    assert results["worst_group_accuracy"] >= 0.9 > results["before"]["worst_group_accuracy"]
    assert type(timm.create_model(f"local-dir:{tmp_path}", pretrained=True)).__name__ == "ResNet"
    assert vit_headfair.audit(vit_headfair.load(tmp_path, img_size=48), examples()).results["rows"]["count"] == 48
    with pytest.raises(UserError, match="Only this model's last layer"):
        quickly(resnet(), settings={"speedup": 2})


def test_probabilities_stay_calibrated_when_balancing_moves_the_scores():
    rng = np.random.default_rng(0)

    def row(label):
        pixels = rng.integers(0, 60, (32, 32, 3)) + rng.normal(100 + 20 * label, 20)
        return {
            "image": Image.fromarray(pixels.clip(0, 255).astype(np.uint8)),
            "label": label,
            "group": rng.integers(2),
        }

    data = vit_headfair.from_dataset([row(int(number % 25 < 3)) for number in range(1500)])
    results = quickly(resnet(["0", "1"]), data, new_classifier=True).audit().results
    assert results["uncalibrated"]["mean_probability"] > 0.3 and results["sensitivity"] > 0.5
    assert results["mean_probability"] == pytest.approx(0.12, abs=0.03)
    assert results["brier"] < 0.11 < 0.15 < results["uncalibrated"]["brier"]


@pytest.mark.parametrize("needed", [False, True])
def test_the_bias_mask_stays_only_where_the_worst_cell_needs_it(monkeypatch, needed, tmp_path):
    over_rows = gated.Run.over_rows

    def blind_without_mask(run, model, *arguments):
        return over_rows(run, model, *arguments) * (model.bias_mask or arguments[-1] != "validating")

    if needed:
        monkeypatch.setattr(gated.Run, "over_rows", blind_without_mask)
    trained = quickly(settings={"steps": 20, "batch_size": 16})
    vit_headfair.save(trained.model, tmp_path)
    model, calls = vit_headfair.load(tmp_path), []
    model.region_predictor.register_forward_hook(lambda *_: calls.append(1))
    assert torch.equal(model(images()), trained.model(images()))
    assert bool(calls) == needed == any(block.region_bias.weight.any() for block in model.blocks)
