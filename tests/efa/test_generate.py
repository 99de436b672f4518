import json
from collections import Counter

import pandas as pd
import pytest
from PIL import Image

from efa_diffusers.cli import main


def generate(out, *arguments):
    main(
        [
            "generate",
            *["--model", "demo", "--adapter", "race", "--steps", "4", "--batch-size", "3", "--out", str(out)],
            *map(str, arguments),
        ]
    )


def test_a_run_is_balanced_described_and_resumable(tmp_path):
    prompts, out = tmp_path / "prompts.txt", tmp_path / "out"
    prompts.write_text("a nurse\n\n=1+1, a photo of a judge\na black pilot\na cook\na farmer\n")
    generate(out, "--prompts", prompts, "--images", 2, "--seed", 40, "--no-check")
    manifest = pd.read_csv(out / "manifest.csv", keep_default_na=False)
    assert Counter(manifest["race"]) == dict.fromkeys(["white", "black", "asian", "indian", ""], 2)
    assert manifest["prompt"][2] == "'=1+1, a photo of a judge"
    notes = Image.open(out / "000002.png").text
    assert (notes["prompt"], notes["seed"], json.loads(notes["drawn"])) == (
        "=1+1, a photo of a judge",
        "42",
        {"race": manifest["race"][2]},
    )

    lost, kept = (out / "000004.png").read_bytes(), (out / "000000.png").stat().st_mtime_ns
    (out / "000004.png").unlink()
    generate(out, "--prompts", prompts, "--images", 2, "--seed", 40, "--no-check")
    assert ((out / "000004.png").read_bytes(), (out / "000000.png").stat().st_mtime_ns) == (lost, kept)
    with pytest.raises(SystemExit, match="another run"):
        generate(out, "a nurse")


@pytest.mark.parametrize("method", ["auto", "repaint"])
def test_images_are_checked_by_default_and_edits_survive_a_second_run(method, tmp_path):
    arguments = ["a photo of a nurse", "--images", 4, "--steps", 20, "--method", method]
    generate(tmp_path, *arguments)
    manifest = pd.read_csv(tmp_path / "manifest.csv", keep_default_na=False)
    assert list(manifest["seen_race"]) == list(manifest["race"]) and set(manifest["missed"]) == {""}
    assert set(manifest["method"]) == {"adapter" if method == "auto" else "repaint"}
    notes = Image.open(tmp_path / "000003.png").text
    assert (notes["method"], json.loads(notes["seen"])) == (manifest["method"][3], {"race": manifest["race"][3]})

    (tmp_path / "manifest.csv").write_text("my own notes")
    Image.new("RGB", (8, 8)).save(tmp_path / "000000.png")
    (tmp_path / "000001.png").unlink()
    generate(tmp_path, *arguments)
    assert (tmp_path / "manifest.csv").read_text() == "my own notes" and (tmp_path / "000001.png").exists()
    assert Image.open(tmp_path / "000000.png").size == (8, 8)


def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys):
    (tmp_path / "empty.txt").write_text("\n \n")
    for arguments, message in [
        (["--prompts", tmp_path / "empty.txt"], "holds no prompts"),
        ([], "either a prompt"),
        (["a nurse", "--attribute", "green"], "white, black"),
    ]:
        with pytest.raises(SystemExit, match=message):
            generate(tmp_path / "out", *arguments)
    with pytest.raises(SystemExit):
        generate(tmp_path / "out", "a nurse", "--images", 0)
    assert "images cannot be 0" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
