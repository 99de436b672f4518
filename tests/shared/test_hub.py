from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.hub import hub_errors, push_folder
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
