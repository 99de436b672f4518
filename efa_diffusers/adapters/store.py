"""Finds an adapter from a name, a path or a Hub id."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from ..attributes import STANDARD_AXES, canonical_name
from ..hosts import BESIDE_MODEL, host_of
from .adapter import CONFIG_FILE, WEIGHTS_FILE, EFAAdapter

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


class AdapterNotFoundError(UserError):
    """No place has an adapter of that name for this model."""


def store_folder(pipe: Any, name: str) -> Path:
    """Where the user's own adapter of that name is kept for this checkpoint."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get("EFA_HOME") or data / "efa") / host_of(pipe).fingerprint() / name


def find_adapter(
    pipe: Any, source: str | os.PathLike[str], *, repo: str | None = None, revision: str | None = None, **hub: Any
) -> EFAAdapter:
    text, path = os.fspath(source), Path(source).expanduser()
    if isinstance(source, str) and re.fullmatch(r"[\w-]+", text) and not (path / CONFIG_FILE).exists():
        return _find_by_name(pipe, canonical_name(text), repo or os.environ.get("EFA_HUB_REPO"), revision, hub)
    if isinstance(source, str) and _HUB_ID.fullmatch(text) and not path.exists():
        with hub_errors(text):
            return _download(text, "", revision=revision, **hub)
    return EFAAdapter.load(path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path)


def beside_model(model: str, name: str, **hub: Any) -> EFAAdapter:
    """The adapter in `efa/NAME/` of a model's folder or Hub repository."""
    if Path(model).is_dir():
        return EFAAdapter.load(Path(model, BESIDE_MODEL, name))
    with hub_errors(model):
        return _download(model, f"{BESIDE_MODEL}/{name}", **hub)


def _find_by_name(pipe: Any, name: str, repo: str | None, revision: str | None, hub: dict[str, Any]) -> EFAAdapter:
    model, own = str(pipe.name_or_path or ""), store_folder(pipe, name)
    if (own / CONFIG_FILE).exists() or (own / WEIGHTS_FILE).exists():
        return EFAAdapter.load(own)
    if model and Path(model, BESIDE_MODEL, name).is_dir():
        return beside_model(model, name)
    if _HUB_ID.fullmatch(model) and not Path(model).exists():
        # Most models publish no adapters, and being offline must not hide the places that come after.
        with hub_errors(model), suppress(errors.EntryNotFoundError, errors.RepositoryNotFoundError):
            return _download(model, f"{BESIDE_MODEL}/{name}", revision=None if repo else revision, **hub)
    for subfolder in (f"{BESIDE_MODEL}/{name}", "") if repo else ():
        with hub_errors(str(repo)), suppress(errors.RemoteEntryNotFoundError):
            adapter = _download(str(repo), subfolder, revision=revision, **hub)
            if adapter.config.name == name:
                return adapter
    axes = name if set(name.split("-")) <= set(STANDARD_AXES) else f"{name}.toml"
    also = f", nor in {repo}" if repo else ""
    raise AdapterNotFoundError(
        f'There is no "{name}" adapter for this model in {own.parent} or beside it{also}. '
        f"The standard names are {', '.join(STANDARD_AXES)} and their products, such as gender-race. Train one with:\n"
        f"    efa train {axes} --model {shlex.quote(model or 'MODEL')}"
    )


def _download(repo: str, subfolder: str, **hub: Any) -> EFAAdapter:
    folder = Path(hf_hub_download(repo, CONFIG_FILE, subfolder=subfolder, **hub)).parent
    hub["revision"] = folder.parts[-1 - len(Path(subfolder).parts)]  # the config's commit, even if the branch moves
    hf_hub_download(repo, WEIGHTS_FILE, subfolder=subfolder, **hub)
    return EFAAdapter.load(folder)
