import os
from pathlib import Path

import pytest

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.outputs import JOURNAL, Outputs

NAMES = ("a.txt", "b.txt", "start/c.txt")


def run(folder, contents, command="train", outdated=(), **options):
    with Outputs(folder, command, NAMES, **options).files(outdated=outdated) as draft:
        for name, text in contents.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != JOURNAL)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_rerun_replaces_its_own_files_and_leaves_no_old_ones(tmp_path):
    run(tmp_path / "out", dict.fromkeys(NAMES, "1"))
    (tmp_path / "out/notes.txt").write_text("mine")
    run(tmp_path / "out", {"a.txt": "2"})
    assert held(tmp_path / "out") == {"a.txt": "2", "notes.txt": "mine"}
    assert not (tmp_path / "out/start").exists()


def test_other_files_need_permission_before_any_work(tmp_path):
    (tmp_path / "b.txt").write_text("mine")
    with pytest.raises(UserError, match="no record"):
        Outputs(tmp_path, "train", NAMES)
    run(tmp_path, dict.fromkeys(NAMES, "1"), overwrite=True)
    with pytest.raises(UserError, match="another command"):
        Outputs(tmp_path, "audit", NAMES)
    with pytest.raises(UserError, match="already exists"):
        Outputs(tmp_path, "train", NAMES, repeatable=False)
    (tmp_path / "start/c.txt").write_text("2")
    with pytest.raises(UserError, match="was changed"):
        Outputs(tmp_path, "train", NAMES)


def test_permission_removes_only_what_is_known_to_be_ours(tmp_path):
    run(tmp_path, {"b.txt": "1"})
    (tmp_path / "start").mkdir()
    for name in NAMES:
        (tmp_path / name).write_text("mine")
    run(tmp_path, {}, overwrite=True, outdated=["start/c.txt", "b.txt"])
    assert held(tmp_path) == {"a.txt": "mine", "b.txt": "mine"}


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_nothing_replaces_an_input(tmp_path, link):
    run(tmp_path, {"a.txt": "1"})
    link(tmp_path / "a.txt", tmp_path / "table.csv")
    with pytest.raises(UserError, match="is an input"):
        Outputs(tmp_path, "train", NAMES, inputs=[None, "owner/repo", tmp_path / "table.csv"], overwrite=True)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    outputs = Outputs(tmp_path, "generate", NAMES)
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(UserError, match="already exists"), outputs.file("a.txt") as draft:
        draft.write_text("1")
    with outputs.file("b.txt") as draft:
        draft.write_text("1")
    assert held(tmp_path) == {"a.txt": "mine", "b.txt": "1"}
    assert Outputs(tmp_path, "generate", []).state("b.txt") == "ours"


@pytest.mark.parametrize("moves", range(3))
def test_a_run_that_died_while_saving_can_be_repeated(tmp_path, monkeypatch, moves):
    replace, left = Path.replace, iter(range(moves))

    def dying(self, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        run(tmp_path, dict.fromkeys(NAMES, "1"), repeatable=False)
    with (tmp_path / JOURNAL).open("a") as journal:
        journal.write('\n{"command": "tr')
    run(tmp_path, dict.fromkeys(NAMES, "2"), repeatable=False)
    assert held(tmp_path) == dict.fromkeys(NAMES, "2")
    assert Outputs(tmp_path, "train", NAMES).state("a.txt") == "ours"


def test_places_that_cannot_be_written_are_found_first(tmp_path):
    (tmp_path / "start").write_text("")
    (tmp_path / "sub/a.txt").mkdir(parents=True)
    for folder, cause in [("start/out", "Cannot write in"), (".", "is a file"), ("sub", "is a folder")]:
        with pytest.raises(UserError, match=cause):
            Outputs(tmp_path / folder, "train", NAMES, overwrite=True)
