import copy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageOps
from torch.testing import assert_close

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import examples, images, rows, shortcut_model, stirred, tiny
from vit_headfair import TrainSettings
from vit_headfair.data.batches import Preprocessor
from vit_headfair.fitting.loop import Loop
from vit_headfair.fitting.region_fit import fit_region_predictor
from vit_headfair.fitting.sampling import Sampler, balanced_weights
from vit_headfair.model.cost import count_heads
from vit_headfair.tasks import Task
from vit_headfair.training import gated
from vit_headfair.training.classifier import Features, final_classifier
from vit_headfair.training.offsets import worst_cell_offsets
from vit_headfair.training.run import Run
from vit_headfair.training.selection import Candidate, Score, is_acceptable
from vit_headfair.training.shrinking import Saliency, channel_gates, shrink, strongest

NAMES = {"label_names": ["dim", "lit"]}
BOTTOM_HALF = np.arange(32)[:, None].repeat(32, 1) >= 16


def train(model=None, data=None, checkpoints=None, **changes):
    chosen = TrainSettings(**{"steps": 10, "tune": "gates", "batch_size": 8} | changes)
    return vit_headfair.train(model or shortcut_model(), data or examples(), chosen, checkpoints=checkpoints)


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values(), strict=True))


@pytest.mark.parametrize("tune", ["gates", "lora", "all"])
def test_the_default_method_fixes_the_worst_group_with_fewer_heads(tune):
    trained = train(tune=tune, steps=20, batch_size=16)
    results = vit_headfair.audit(trained.model, trained.examples, before=trained.start, heads=False).results
    assert results["before"]["worst_group_accuracy"] == 0
    assert results["worst_group_accuracy"] >= 0.9
    assert count_heads(trained.model) <= 5
    unchanged = [
        torch.equal(trained.model.get_parameter(name), trained.start.get_parameter(name))
        for name in ("blocks.0.mlp.fc1.weight", "patch_embed.proj.weight")
    ]
    assert unchanged == {"gates": [True, True], "lora": [False, True], "all": [False, False]}[tune]
    assert list(trained.model.state_dict()) == list(trained.start.state_dict())


def test_a_ruined_run_hands_back_a_model_no_worse_than_its_start():
    good = train(prune=False).model
    del good.training_split, good.headfair_metadata
    trained = train(good, tune="all", learning_rate=1.0, refit=False)
    assert (
        min(candidate.score for candidate in trained.history).worst
        < trained.history[0].score.worst
        <= trained.chosen.score.worst
    )
    kept = vit_headfair.audit(trained.model, trained.examples, rows="val", heads=False).results
    assert kept["worst_group_accuracy"] == trained.chosen.score.worst


def test_selection_allows_chance_but_never_less_than_the_start():
    def candidate(worst, cost=0.8, mean=0.95):
        return Candidate("", 1, cost, Score(worst, mean, 0.03, 0.01))

    assert is_acceptable(candidate(0.88), [candidate(0.5, 1), candidate(0.9, 1)])
    assert not is_acceptable(candidate(0.88, mean=0.93), [candidate(0.5, 1), candidate(0.9, 1)])
    assert not is_acceptable(candidate(0.86), [candidate(0.5, 1), candidate(0.9, 1)])
    assert not is_acceptable(candidate(0.88), [candidate(0.89, 1), candidate(0.9, 1)])


@pytest.mark.parametrize("small", [2, 5])
def test_small_validation_cells_are_judged_together(small):
    data = examples()
    sizes = dict(zip(np.unique(data.cells), (small, 40, 40, small), strict=True))
    data = data.take(np.concatenate([np.flatnonzero(data.cells == cell)[:size] for cell, size in sizes.items()]))
    by_hue = torch.eye(2)[1 - data.groups.codes]
    assert Score.of(by_hue, data).worst == 0


def test_offsets_rescue_a_class_that_lies_between_two_others():
    labels = np.arange(600) % 3
    position = torch.tensor(labels + np.random.default_rng(0).normal(0, 0.6, 600)).float()
    logits = -(position[:, None] - torch.arange(3)).square()
    data = SimpleNamespace(labels=labels, cells=labels)

    def worst(logits):
        return (np.bincount(labels, logits.argmax(1).numpy() == labels) / 200).min()

    assert worst(logits + worst_cell_offsets(logits, data)[0]) > worst(logits) + 0.05


@pytest.mark.parametrize("has_test_rows", [True, False])
def test_validation_rows_are_learned_from_only_if_test_rows_remain_and_never_score_their_own_fit(has_test_rows):
    data = examples()
    data = data.take(data.splits != "test")
    noise = Features(data, torch.randn(len(data), 400, generator=torch.Generator().manual_seed(0)).double())
    classifier, logits = final_classifier(noise, learn_from_validation=has_test_rows)
    assert Score.of(logits, data.split("val")).mean < 0.72
    assert (noise.split("val").score(classifier).mean > 0.85) == has_test_rows


def test_test_rows_steer_nothing():
    def spoilt(row):
        return row | {"image": ImageOps.invert(row["image"]), "light": "dim"} if row["split"] == "test" else row

    assert same_weights(train().model, train(data=examples(map(spoilt, rows()))).model)


def test_the_seed_alone_decides_the_result():
    stock = shortcut_model()
    first, second = vit_headfair.wrap(stock), vit_headfair.wrap(stock)
    assert not same_weights(first, second)
    assert same_weights(train(first, steps=2).model, train(second, steps=2).model)


def test_rows_without_a_group_teach_the_task():
    def hidden(row):
        return row | {"hue": ""} if (row["split"], row["light"]) == ("train", "lit") else row

    trained = train(tiny(num_classes=0), examples(map(hidden, rows())), prune=False)
    assert trained.chosen.score.mean > 0.75


def test_batches_are_balanced_in_expectation():
    data = examples()
    data = data.take(data.splits == "train")
    sampler = Sampler(data, balanced_weights(data), 40_000)
    drawn = sampler.draw(np.random.default_rng(0))
    shares = np.bincount(data.cells[drawn], sampler.loss_weights[drawn])[np.unique(data.cells)] / 40_000
    np.testing.assert_allclose(shares, 0.25, atol=0.01)


def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch):
    calls, loss, stop_at = [], Task.loss, None

    def counted(*arguments):
        calls.append(None)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(Task, "loss", counted)
    monkeypatch.setattr(gated, "is_acceptable", lambda candidate, _: candidate.relative_cost == 1)  # always retrain
    run = partial(train, tune="lora", speedup=1.5, steps=4)
    whole, steps = run(), len(calls)
    stop_at = steps + 8
    with pytest.raises(KeyboardInterrupt):
        run(checkpoints=tmp_path)
    resumed = run(checkpoints=tmp_path)
    assert same_weights(whole.too_costly or whole.model, resumed.too_costly or resumed.model)
    assert whole.history == resumed.history
    assert len(calls) == 2 * steps + 2  # only the unfinished retraining is repeated


def test_a_head_that_copies_another_is_removed_for_free():
    model, data = stirred(tiny()), examples()
    block = model.blocks[0]
    for weight in (block.attn.qkv.weight.data.view(3, 4, -1), block.attn.qkv.bias.data.view(3, 4, -1)):
        weight[:, 0] = weight[:, 1]
    block.region_bias.weight.data[0] = block.region_bias.weight.data[1]
    inputs = Preprocessor(model).batch(data, np.arange(0, 236, 10)).images
    expected, cut = model(inputs), vit_headfair.prune_heads(model, {0: [0]})(inputs)
    run = Run(
        training=data, validation=data, settings=TrainSettings(), loop=Loop(accelerator=Accelerator()), start_cost=1
    )
    shrink(model, Saliency([torch.arange(4.0), torch.ones(4)], []), 7, 0, run)
    assert block.head_ids == [1, 2, 3]
    assert (model(inputs) - expected).norm() < (cut - expected).norm() / 10


def test_bf16_keeps_float32_weights():
    plain, mixed = train(prune=False), train(prune=False, precision="bf16")
    assert {parameter.dtype for parameter in mixed.model.parameters()} == {torch.float32}
    assert not same_weights(plain.model, mixed.model) and mixed.chosen.score.worst > 0.8


@pytest.mark.parametrize("mask", ["mask", None])
def test_the_predictor_finds_the_region_from_masks_or_from_groups(mask):
    model = tiny(pretrained_cfg_overlay={"crop_pct": 1.0})
    data = examples([row | {"mask": BOTTOM_HALF} for row in rows()], mask=mask)
    fit_region_predictor(model, data, Loop(accelerator=Accelerator()), steps=50)
    found = model.patch_region(Preprocessor(model).batch(data, np.arange(0, 236, 20)).images)
    assert found[:, 2:].mean() > 0.8 and found[:, :2].mean() < 0.2


class TestPaperMethod:
    @pytest.fixture
    def data(self):
        return examples([row | {"mask": BOTTOM_HALF} for row in rows()], mask="mask")

    @pytest.fixture
    def model(self):
        return stirred(tiny("vit_tiny_patch16_224", embed_dim=64, num_heads=8, pretrained_cfg_overlay=NAMES))

    def scores(self, model, data):
        results = vit_headfair.audit(model, data.take(np.arange(0, 140, 2)), rows="all").results
        return np.array(results["heads"]["region_score"], float)

    def test_algorithm_1_and_its_switches(self, model, data):
        scores = self.scores(model, data)
        data = data.take(np.r_[0:140:2, 140:236])
        limits = {"method": "paper", "steps": 1, "bias_threshold": -0.1, "prune_threshold": 0.1}
        pruned = train(model, data, **limits).model
        assert [block.head_ids for block in pruned.blocks] == [list(np.flatnonzero(row <= 0.1)) for row in scores]
        assert count_heads(pruned) < 16
        for switches, strength in [({}, 0.7), ({"fixed_lambda": 1.0}, 1.0), ({"bias_mask": False}, 0)]:
            blocks = train(model, data, prune=False, **limits, **switches).model.blocks
            biases = torch.stack([block.region_bias.weight for block in blocks]).detach()
            np.testing.assert_allclose(biases, -strength * scores * (scores > -0.1), atol=1e-5)

    def test_every_layer_keeps_a_head(self, model, data):
        assert count_heads(train(model, data, method="paper", score="kl", steps=1).model) == 2

    def test_equation_5_moves_attention_off_the_region(self, model, data):
        common = {"method": "paper", "tune": "all", "learning_rate": 3e-3, "prune": False, "bias_mask": False}
        plain, fair = (train(model, data, fairness_weight=weight, **common).model for weight in (0, 0.5))
        assert self.scores(fair, data).mean() < self.scores(plain, data).mean() - 0.1


def test_speedup_narrows_heads_and_mlps():
    trained = train(speedup=2, steps=30, tune="lora", batch_size=16)
    assert trained.too_costly is None and trained.chosen.relative_cost <= 0.5 and trained.chosen.score.worst >= 0.9
    assert all(block.mlp.fc1.out_features % 8 == 0 for block in trained.model.blocks)


@pytest.mark.parametrize("refit", [True, False])
def test_a_fast_model_is_judged_under_its_final_classifier(monkeypatch, refit):
    def ending_with_a_lopsided_classifier(model, features, run):
        choice = gated.train_gated(model, features, run)[0]
        fast = copy.deepcopy(choice.model)
        fast.head.bias.data[0] += 1000
        return choice, gated.Choice(run.validate("lopsided", fast), fast)

    monkeypatch.setattr(gated, "_shares_kept", lambda _: [])
    monkeypatch.setattr("vit_headfair.training.trainer.train_gated", ending_with_a_lopsided_classifier)
    assert (train(speedup=2, steps=2, refit=refit).too_costly is None) == refit


def test_channel_gates_fold_into_the_weights():
    model = stirred(tiny())
    with channel_gates(model) as gates:
        gates[0].data.uniform_()
        gated_output = model(images())
    assert_close(model(images()), gated_output)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 60), st.sampled_from([1, 4]))
def test_the_strongest_units_stay(sizes, count, step):
    saliencies = [torch.rand(size * step, generator=torch.Generator().manual_seed(i)) for i, size in enumerate(sizes)]
    kept = strongest(saliencies, count, step)
    assert sum(map(len, kept)) == step * min(max(count // step, len(sizes)), sum(sizes))
    for layer, positions in zip(saliencies, kept, strict=True):
        assert len(positions) >= step and layer[positions].min() == layer.topk(len(positions)).values[-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda row: row | {"light": "dim"}, "one class"),
        (lambda row: row | {"hue": "Red"}, "fewer than two groups"),
        (lambda row: row | {"hue": ""} if row["split"] == "val" else row, "No validation row"),
        (lambda row: row | {"light": "new"} if row["split"] == "test" else row, "no class 'new'"),
        (lambda row: row | {"light": "dim"} if row["split"] == "train" else row, "no training rows of the class 'lit'"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(change, cause):
    with pytest.raises(UserError, match=cause):
        train(data=examples(map(change, rows())))


def test_corrected_regions_do_not_resume_from_the_old_ones(tmp_path):
    def trained(mask, checkpoints):
        data = examples([row | {"mask": mask} for row in rows()], mask="mask")
        return train(data=data, checkpoints=checkpoints, steps=2, prune=False).model

    trained(BOTTOM_HALF, tmp_path)
    assert same_weights(trained(~BOTTOM_HALF, tmp_path), trained(~BOTTOM_HALF, None))
