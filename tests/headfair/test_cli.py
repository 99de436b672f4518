import csv
import json
import subprocess
import sys

import pytest
import timm

import vit_headfair
from efa_diffusers._shared.outputs import JOURNAL
from tests.headfair.world import rows, shortcut_model, write_table
from tests.loopback_hub import loopback_hub
from vit_headfair import demo
from vit_headfair.cli import main


def headfair(*arguments):
    main(list(map(str, arguments)))


def on(table):
    return ["--data", table, "--label", "light", "--group", "hue"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's own classifier, a table with no split column, and the model trained from them."""
    home = tmp_path_factory.mktemp("home")
    timm.models.save_for_hf(shortcut_model(), home / "own", safe_serialization=True)
    table = write_table(home, ({key: row[key] for key in ("image", "light", "hue")} for row in rows()))
    headfair("train", *on(table), "--model", home / "own", "--out", home / "fair", "--steps", 15, "--tune", "gates")
    return home


def test_training_writes_a_model_and_its_report(home):
    names = {"README.md", "config.json", "model.safetensors", "report.html", "results.json", "split.csv"}
    names |= {"scores.csv", JOURNAL}
    assert {path.name for path in (home / "fair").iterdir()} == names
    results = json.loads((home / "fair/results.json").read_text())
    assert results["before"]["worst_group_accuracy"] == 0 and results["worst_group_accuracy"] >= 0.9
    with pytest.raises(SystemExit, match="already exists"):
        headfair("train", *on(home / "labels.csv"), "--model", home / "own", "--out", home / "fair")


def test_an_audit_recognises_training_images_under_new_names(home, tmp_path):
    table = write_table(tmp_path, [row | {"split": "test"} for row in rows()][::-1])
    audit = ["audit", *on(table), "--model", home / "fair", "--out", tmp_path, "--no-heads"]
    headfair(*audit, "--before", home / "own")
    trained, audited = (json.loads((folder / "results.json").read_text()) for folder in (home / "fair", tmp_path))
    assert audited["rows"]["count"] == (home / "fair/split.csv").read_text().count(",test,") < 60
    assert (audited["cells"], audited["before"]["cells"]) == (trained["cells"], trained["before"]["cells"])
    headfair(*audit, "--rows", "all")
    assert "flatter" in (tmp_path / "report.html").read_text()


def test_predict(home, capsys):
    headfair("predict", "--model", home / "fair", home / "0.png", home / "235.png")
    assert [row["label"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ["dim", "lit"]
    with pytest.raises(SystemExit, match=r"(?s)Unreadable.*labels\.csv"):
        headfair("predict", "--model", home / "fair", home / "0.png", home / "labels.csv")


def test_push_is_private_unless_asked(home, tmp_path):
    with loopback_hub(tmp_path) as hub:
        headfair("push", home / "fair", "me/first")
        headfair("push", home / "fair", "me/second", "--public")
    assert set(hub.repos) == {"me/first", "me/second"} and hub.private == {"me/first"}


def test_a_speedup_that_costs_too_much_fails_and_keeps_both_models(home, tmp_path, monkeypatch):
    def blind(model, *_):
        model.norm.weight.data.zero_()

    monkeypatch.setattr("vit_headfair.training.shrinking.compensate", blind)
    faster = ["--speedup", 2, "--steps", 2, "--tune", "gates"]
    with pytest.raises(SystemExit, match="max-speedup-cost"):
        headfair("train", *on(home / "labels.csv"), "--model", home / "own", "--out", tmp_path, *faster)
    safe, fast = (sum(p.numel() for p in vit_headfair.load(f).parameters()) for f in (tmp_path, tmp_path / "fast"))
    assert fast < safe


def test_a_bad_setting_is_refused(capsys):
    with pytest.raises(SystemExit) as stop:
        headfair("train", *on("labels.csv"), "--out", "unused", "--steps", 0)
    assert "steps cannot be 0" in f"{stop.value} {capsys.readouterr().err}"


def test_the_demo_leaves_its_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "ROWS_PER_CELL", {"train": (12, 4), "val": (3, 3), "test": (10, 10)})
    monkeypatch.setattr(demo, "PLAIN_STEPS", 2)
    monkeypatch.setattr(demo, "FAIR_STEPS", 8)
    headfair("demo", "--out", tmp_path)
    assert {path.name for path in tmp_path.glob("*.png")} == {"accuracy.png", "scenes.png"}
    assert len(json.loads((tmp_path / "results.json").read_text())["before"]["cells"]) == 4


def test_help_needs_no_torch_and_the_package_no_diffusers():
    script = """
import contextlib, sys
from efa_diffusers._shared.headfair_script import main
sys.argv = ["headfair", "train", "--help"]
with contextlib.suppress(SystemExit):
    main()
assert "torch" not in sys.modules
import timm, vit_headfair.commands
assert timm.is_model("vit_b16_headfair") and "diffusers" not in sys.modules
"""
    assert (
        "--speedup" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_no_command_replaces_what_it_did_not_write(home, tmp_path):
    def contents(folder):
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    table = write_table(tmp_path, rows(), "split.csv")
    (tmp_path / "results.json").write_text("mine")
    before = contents(tmp_path) | contents(home)
    train = ["train", *on(table), "--model", home / "own", "--out"]
    for arguments, cause in [
        ([*train, tmp_path, "--overwrite"], r"split\.csv is an input"),
        ([*train, home / "own", "--overwrite"], "is an input"),
        (["export", home / "fair", "--to", "timm", "--out", home / "fair", "--overwrite"], "is an input"),
        (["audit", *on(table), "--model", home / "fair", "--out", home / "fair"], "another command wrote it"),
        (["audit", *on(table), "--model", home / "fair", "--out", tmp_path], "no record"),
        (["demo", "--out", tmp_path], "no record"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            headfair(*arguments)
    assert contents(tmp_path) | contents(home) == before


@pytest.mark.parametrize("has_journal", [True, False])
def test_overwriting_leaves_nothing_of_the_last_run(home, tmp_path, has_journal, recwarn):
    train = ["train", *on(home / "labels.csv"), "--model", home / "own", "--out", tmp_path, "--steps", 1, "--no-prune"]
    headfair(*train, "--new-classifier")
    (tmp_path / "start/notes.txt").touch()
    if not has_journal:
        (tmp_path / JOURNAL).unlink()
    headfair(*train, "--overwrite")
    assert [path.name for path in (tmp_path / "start").iterdir()] == ["notes.txt"]
    assert not [each for each in recwarn if issubclass(each.category, FutureWarning)]
