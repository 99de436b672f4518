import json
from collections import Counter

import pandas as pd
import pytest
from PIL import Image

from efa_diffusers.cli import main
from efa_diffusers.runs.prompt_files import read_prompts


def generate(out, *arguments):
    main(
        [
            "generate",
            *map(str, arguments),
            *["--model", "demo", "--adapter", "race", "--steps", "2", "--batch-size", "3", "--out"],
            str(out),
        ]
    )


def test_a_run_is_balanced_described_and_resumable(tmp_path):
    prompts, out = tmp_path / "prompts.txt", tmp_path / "out"
    prompts.write_text("a nurse\n\n=1+1, a judge\na black pilot\na cook\na farmer\n")
    generate(out, "--prompts", prompts, "--images", 2, "--seed", 40)
    manifest = pd.read_csv(out / "manifest.csv", keep_default_na=False)
    assert Counter(manifest["race"]) == dict.fromkeys(["white", "black", "asian", "indian", ""], 2)
    assert manifest["prompt"][2] == "'=1+1, a judge"
    notes = Image.open(out / "000002.png").text
    assert (notes["prompt"], notes["seed"], json.loads(notes["drawn"])) == (
        "=1+1, a judge",
        "42",
        {"race": manifest["race"][2]},
    )

    lost, kept = (out / "000004.png").read_bytes(), (out / "000000.png").stat().st_mtime_ns
    (out / "000004.png").unlink()
    generate(out, "--prompts", prompts, "--images", 2, "--seed", 40)
    assert ((out / "000004.png").read_bytes(), (out / "000000.png").stat().st_mtime_ns) == (lost, kept)
    with pytest.raises(SystemExit, match="another run"):
        generate(out, "a nurse")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "\ufeff a nurse, smiling \r\n\r\na judge\r\n"),
        ("p.csv", 'prompt\n"a nurse, smiling"\na judge\n'),
        ("p.CSV", "My prompts\n\nID; Prompt \n1;a nurse, smiling\n;\n2;a judge\n"),
    ],
)
def test_prompt_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_text(content, "utf-8")
    assert [prompt for prompt, _ in read_prompts(tmp_path / name)] == ["a nurse, smiling", "a judge"]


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
