import json

import pytest

from efa_diffusers.runs.prompt_files import read_prompts

PROMPTS = ["a sign, text, 4k", "a chef, tall, smiling", "a judge"]
LINES = "".join(f"{prompt}\n" for prompt in PROMPTS)
NUMBERED = "".join(f'{number},"{prompt}",job\n' for number, prompt in enumerate(PROMPTS))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "head", "rows"),
    [
        ("p.txt", "", LINES),
        ("p.txt", "Prompt\n", LINES),
        ("p.csv", "prompt\n", LINES),
        ("p.csv", "Prompts\n\nprompt\n", LINES),
        ("p.csv", "Prompts,,\nid,prompt,occupation\n", NUMBERED),
        ("p.csv", "Prompts,,\n,,\nid,text,occupation\n", NUMBERED),
        ("p.csv", "Prompts\nid,text,occupation\n", NUMBERED),
        ("p.csv", "Prompts\nBy me\nid, prompt, occupation\n", NUMBERED),
        ("p.txt", "id,prompt,occupation\n", NUMBERED),
        ("p.txt", "My list\ntext\toccupation\n", LINES.replace("\n", "\tjob\n")),
        ("p.jsonl", "", "".join(json.dumps({"prompt": prompt, "seed": 1}) + "\n" for prompt in PROMPTS)),
        ("p.jsonl", "", "".join(json.dumps(prompt) + "\n" for prompt in PROMPTS)),
    ],
)
def test_a_file_gives_its_prompts_and_nothing_else(tmp_path, name, head, rows, count):
    (tmp_path / name).write_text(head + "".join(rows.splitlines(keepends=True)[:count]))
    assert [prompt for prompt, _ in read_prompts(tmp_path / name)] == PROMPTS[:count]


@pytest.mark.parametrize("document", [PROMPTS, {"prompts": PROMPTS, "seed": 1}, [{"caption": p} for p in PROMPTS]])
def test_json(tmp_path, document):
    (tmp_path / "p.json").write_text(json.dumps(document, indent=2))
    assert [prompt for prompt, _ in read_prompts(tmp_path / "p.json")] == PROMPTS
