from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import hub_errors, public_name, push_folder, seal_card
from tests.loopback_hub import loopback_hub


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with loopback_hub(tmp_path) as hub:
        yield hub


def test_push_uploads_only_the_named_files_and_privately(hub, tmp_path):
    (tmp_path / "people.csv").write_text("names")
    push_folder(tmp_path, "me/model", ["config.json"])
    assert hub.repos == {"me/model": {"config.json": b"{}"}}
    assert hub.private == {"me/model"}
    assert Path(hf_hub_download("me/model", "config.json")).read_text() == "{}"


def test_a_failed_push_names_its_cause(hub, tmp_path):
    with pytest.raises(UserError, match="has no weights"):
        push_folder(tmp_path, "me/model", ["config.json", "weights"])
    hub.read_only = True
    with pytest.raises(UserError, match="hf auth login"):
        push_folder(tmp_path, "me/model", ["config.json"])
    assert not hub.repos


@pytest.mark.parametrize(
    ("repo", "file", "revision", "cause"),
    [
        ("me/absent", "a", None, "does not exist"),
        ("me/gated", "a", None, "is gated"),
        ("me/model", "a", "v2", "no such revision"),
        ("me/model", "b", None, "lacks a file"),
        ("not/a/repo", "a", None, "owner/name"),
    ],
)
def test_a_failed_download_names_its_cause(hub, repo, file, revision, cause):
    hub.repos |= {"me/model": {"a": b"1"}, "me/gated": {"a": b"1"}}
    hub.gated.add("me/gated")
    with pytest.raises(UserError, match=cause), hub_errors(repo):
        hf_hub_download(repo, file, revision=revision)


def test_offline(hub):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="no cached copy"), hub_errors("me/a"):
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        hf_hub_download("me/a", "a")


@pytest.mark.parametrize("stage", ["repos/create", "validate-yaml", "preupload", "commit/", "resolve"])
def test_an_outage_is_called_one(hub, tmp_path, monkeypatch, stage):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.down_at = stage
    with pytest.raises(UserError, match="out of service"):
        push_card(hub, tmp_path, seal_card("one"))


def push_card(hub, folder, card, **options):
    (folder / "README.md").write_text(card)
    push_folder(folder, "me/model", ["config.json", "README.md"], **options)
    return hub.repos["me/model"]["README.md"].decode()


def test_a_generated_card_is_replaced_and_somebodys_text_is_not(hub, tmp_path, caplog):
    assert push_card(hub, tmp_path, seal_card("one")).startswith("one")
    assert push_card(hub, tmp_path, seal_card("two")).startswith("two")
    for own in ("My project", seal_card("two") + "More", seal_card("two").replace("two", "2")):
        hub.repos["me/model"] = {"README.md": own.encode()}
        assert push_card(hub, tmp_path, seal_card("three")) == own
        assert "config.json" in hub.repos["me/model"] and "was kept" in caplog.text
    assert push_card(hub, tmp_path, seal_card("three"), overwrite=True).startswith("three")


def test_local_edits_are_uploaded_and_outlive_a_new_generated_card(hub, tmp_path):
    push_card(hub, tmp_path, seal_card("one"))
    for edited in ("Licence: MIT\n" + seal_card("one"), "Licence: Apache\n" + seal_card("one")):
        assert push_card(hub, tmp_path, edited) == edited
    assert push_card(hub, tmp_path, seal_card("two")) == edited


def test_public_names_hold_no_folders(tmp_path):
    names = [tmp_path / "config", "/gone/judge", "owner/name", ""]
    assert list(map(public_name, names)) == ["config", "judge", "owner/name", ""]
