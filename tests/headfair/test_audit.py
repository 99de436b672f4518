import json

import numpy as np
import pytest
import timm
import torch

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import examples, named, quickly, resnet, rows, shortcut_model, stirred, tiny
from vit_headfair.data.batches import Preprocessor
from vit_headfair.tasks import weighted_loss


def test_it_finds_the_shortcut_and_says_which_rows_it_scored():
    results = vit_headfair.audit(shortcut_model(), examples(), heads=False).results
    assert (results["accuracy"], results["worst_group_accuracy"], results["equalized_odds_gap"]) == (0.5, 0, 1)
    assert results["rows"] == {"choice": "held-out", "count": 48, "of": 236, "description": "the test split"}
    assert "no record" in results["notices"][0]


def test_classes_are_matched_by_name():
    def renamed(*names):
        model = shortcut_model()
        model.pretrained_cfg["label_names"] = names
        return model

    def accuracy(model, **arguments):
        return vit_headfair.audit(model, examples(), rows="train", heads=False, **arguments).results["accuracy"]

    assert (accuracy(renamed("DIM", "Lit")), accuracy(renamed("lit", "dim"))) == (120 / 140, 20 / 140)
    assert accuracy(renamed("off", "on"), classes=["dim", "lit"]) == 120 / 140
    with pytest.raises(UserError, match="no class 'dim'"):
        accuracy(renamed("off", "on"))


def test_harm_is_the_slope_of_the_balanced_loss():
    model = vit_headfair.prune_heads(stirred(named()), {0: [1]})
    report = vit_headfair.audit(model, examples())
    batch = Preprocessor(model).batch(report.heads.examples, np.arange(48))
    full = weighted_loss(model(batch.images), batch.labels, 1)
    model.blocks[1].attn.norm.weight.data[2] *= 0.99
    slope = 100 * (full - weighted_loss(model(batch.images), batch.labels, 1)).item()
    assert report.results["heads"]["harm"][1][2] == pytest.approx(slope, rel=0.05)
    assert report.results["heads"]["harm"][0][1] is None


def test_a_uniform_head_scores_zero_once_corrected_and_treats_groups_alike():
    model, mask = stirred(named()), np.ones((32, 32))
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
    model = resnet()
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


def test_the_callers_generator_and_modes_are_left_alone():
    model, data = shortcut_model().train(), examples()
    model.head.eval()
    state = torch.get_rng_state()
    vit_headfair.audit(model, data)
    quickly(model, data, {"steps": 1})
    assert torch.equal(torch.get_rng_state(), state) and model.blocks[0].training and not model.head.training


def test_the_report_shows_photographs_only_when_asked_and_the_scores_are_saved(tmp_path):
    report = vit_headfair.audit(shortcut_model(), examples())
    page = report.save(tmp_path).read_text()
    assert page.count("<img") == 3 < report.save(tmp_path, show_images=True).read_text().count("<img")
    assert page.index("clearly worse") < page.index(report.results["version"]) < page.index("Appendix: attention")
    again = vit_headfair.audit_predictions(tmp_path / "scores.csv", label="label", group="hue", score="probability_lit")
    assert again.results["cells"] == report.results["cells"] and again.results["auroc"] == report.results["auroc"]
