import csv
import json

import numpy as np
import pytest
import timm
import torch

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.efa.test_pretrained_helpers import on_the_hub
from tests.headfair.test_cli import headfair
from tests.headfair.world import examples, photograph, quickly, rows, shortcut_model, write_table
from vit_headfair.fitting.groups import words
from vit_headfair.settings import IMAGE_TEXT_MODEL


def worst_group(model):
    """On the true groups, which training did not get."""
    return vit_headfair.audit(model, examples(), heads=False).results["worst_group_accuracy"]


def ungrouped(items=None):
    return vit_headfair.from_dataset(list(items or rows()), label="light", group=(), split="split")


class HueReader:
    name = "a hue reader"

    def __init__(self, _):
        pass

    def phrases(self, phrases):
        return torch.eye(3)[[0 if "red" in phrase else 2 for phrase in phrases]]

    def images(self, data):
        return torch.tensor(np.stack([np.mean(each.image, (0, 1)) for each in data.read(np.arange(len(data)))])).float()


@pytest.fixture
def options(tmp_path):
    timm.models.save_for_hf(shortcut_model(), tmp_path / "own", safe_serialization=True)
    return ["--data", write_table(tmp_path, rows()), "--label", "light", "--model", tmp_path / "own"]


def test_phrases_name_the_groups_which_are_marked_and_kept_from_the_file_names(options, tmp_path, monkeypatch):
    monkeypatch.setattr(words, "ImageTextModel", HueReader)
    options += ["--group-words", "a red one", "a blue one"]
    headfair("train", *options, "--out", tmp_path / "fair", "--steps", 5, "--tune", "gates", "--no-prune")
    assert worst_group(vit_headfair.load(tmp_path / "fair")) >= 0.9
    for name in ("report.html", "README.md", "results.json"):
        assert "The groups are model-labelled." in (tmp_path / "fair" / name).read_text()
    assert not [table for table in (tmp_path / "fair").glob("*.csv") if "a red one" in table.read_text()]
    headfair("audit", *options, "--out", tmp_path / "audit", "--save-groups", "--no-heads")
    first = next(csv.DictReader((tmp_path / "audit/scores.csv").open()))
    assert first["group (model-labelled)"] == "a red one"


@pytest.mark.parametrize(
    ("data", "phrases", "cause"),
    [
        (ungrouped, "a red one", "two or more"),
        (ungrouped, ["red", "Red "], "two or more"),
        (examples, ["red", "blue"], "not from both"),
        (ungrouped, ["a cat", "a dog"], "in every image"),
    ],
)
def test_phrases_that_name_no_groups_are_refused(data, phrases, cause, monkeypatch):
    monkeypatch.setattr(words, "ImageTextModel", HueReader)
    with pytest.raises(UserError, match=cause):
        vit_headfair.label_groups(data(), phrases)


def test_the_default_image_text_model_reads_colours():
    on_the_hub(IMAGE_TEXT_MODEL)
    items = [{"image": photograph(0).point([*range(256), *[0] * 512]), "label": "a"}]
    items.append({"image": photograph(1).point([*[0] * 512, *range(256)]), "label": "b"})
    data = vit_headfair.label_groups(vit_headfair.from_dataset(items, group=()), ["a blue image", "a red image"])
    assert data.groups.codes.tolist() == [1, 0]


def test_the_listed_rows_hold_the_rare_cells_and_are_enough(options, capsys):
    headfair("pick", *options, "--count", 24)
    listed = [int(row["file"].removesuffix(".png")) for row in csv.DictReader(capsys.readouterr().out.splitlines())]
    items = list(rows())
    is_rare = [(items[row]["light"] == "lit") != (items[row]["hue"] == "Blue") for row in listed]
    assert len(set(listed)) == 24 and all(is_rare[:14]) and all(items[row]["split"] != "test" for row in listed)
    few = examples([item if row in listed else item | {"hue": ""} for row, item in enumerate(items)])
    report = quickly(data=few, settings={"prune": False}).audit()
    assert report.results["before"]["worst_group_accuracy"] == 0 and report.results["worst_group_accuracy"] >= 0.9
    assert report.results["model_labelled"] == "from 24 labelled rows" and not report.scores.isin(["Red"]).any(
        axis=None
    )


def test_enough_given_labels_are_not_diluted_with_guesses():
    items = [row | {"hue": ""} if number % 60 >= 20 and number < 140 else row for number, row in enumerate(rows())]
    items += [row | {"hue": "", "image": row["image"].rotate(180)} for row in rows()]
    results = vit_headfair.audit(shortcut_model(), examples(items), heads=False).results
    assert results["model_labelled"] is None and [cell["count"] for cell in results["cells"]] == [12] * 4


def test_with_no_groups_the_failing_rows_are_balanced_and_described(options, tmp_path):
    headfair("train", *options, "--out", tmp_path / "fair")
    assert worst_group(vit_headfair.load(tmp_path / "fair")) >= 0.9
    results = json.loads((tmp_path / "fair/results.json").read_text())
    found = {each["label"]: each for each in results["slices"]}
    assert results["verdict"]["outcome"] == "unknown" and found["lit"]["accuracy_before"] == 0
    assert {"trait": "hue “Red”", "share": 1, "share_of_rest": 0} in found["lit"]["traits"]
    with pytest.raises(SystemExit, match="Bounds compare groups"):
        headfair("audit", *options, "--out", tmp_path / "audit", "--min-worst-group", 0.5)


def test_wrong_labels_are_not_balanced_at_any_price():
    flipped = {"dim": "lit", "lit": "dim"}
    usual = [row for row in rows() if (row["light"] == "lit") == (row["hue"] == "Blue")]
    noisy = [row | {"light": flipped[row["light"]]} if number % 5 == 0 else row for number, row in enumerate(usual)]
    trained = quickly(data=ungrouped(noisy))
    assert trained.history[1].score.mean < trained.chosen.score.mean >= trained.history[0].score.mean - 0.1
