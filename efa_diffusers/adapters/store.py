"""Finds an adapter from a name, a path or a Hub id."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from ..attributes import STANDARD_AXES, Axis, canonical_name, names_axes
from ..hosts import BESIDE_MODEL, host_of
from .adapter import EFAAdapter
from .config import CONFIG_FILE, WEIGHTS_FILE

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


class AdapterNotFoundError(UserError):
    """No place has an adapter of that name for this model."""


def store_folder(pipe: Any, name: str) -> Path:
    """Where the user's own adapter of that name is kept for this checkpoint."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get("EFA_HOME") or data / "efa") / host_of(pipe).fingerprint() / canonical_name(name)


def find_adapter(pipe: Any, source: str | os.PathLike[str], *, repo: str | None = None, **hub: Any) -> EFAAdapter:
    text, path = os.fspath(source), Path(source).expanduser()
    if isinstance(source, str) and re.fullmatch(r"[\w-]+", text) and not (path / CONFIG_FILE).exists():
        return find_by_name(pipe, canonical_name(text), repo=repo, **hub)
    if isinstance(source, str) and _HUB_ID.fullmatch(text) and not path.exists():
        with hub_errors(text):
            return _download(text, "", **hub)
    return EFAAdapter.load(path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path)


def beside_model(model: str, name: str, **hub: Any) -> EFAAdapter:
    """The adapter in `efa/NAME/` of a model's folder or Hub repository."""
    if Path(model).is_dir():
        return EFAAdapter.load(Path(model, BESIDE_MODEL, name))
    with hub_errors(model):
        return _download(model, f"{BESIDE_MODEL}/{name}", **hub)


def find_by_name(
    pipe: Any, name: str, *, axes: Sequence[Axis] | None = None, repo: str | None = None, **hub: Any
) -> EFAAdapter:
    """With `axes`, an adapter of that name for other axes does not count."""
    repo = repo or os.environ.get("EFA_HUB_REPO")
    for adapter in _named(pipe, name, repo, hub):
        if axes is None or {a.name: a for a in adapter.config.axes} == {a.name: a for a in axes}:
            return adapter
    source = name if axes is None and names_axes(name) else f"{name}.toml"
    also = f", nor in {repo}" if repo else ""
    raise AdapterNotFoundError(
        f'There is no "{name}" adapter for this model in {store_folder(pipe, name).parent} or beside it{also}. '
        f"The standard names are {', '.join(STANDARD_AXES)} and their products, such as gender-race. Train one with:\n"
        f"    efa train {source} --model {shlex.quote(str(pipe.name_or_path or 'MODEL'))}"
    )


def _named(pipe: Any, name: str, repo: str | None, hub: dict[str, Any]) -> Iterator[EFAAdapter]:
    model, store = str(pipe.name_or_path or ""), store_folder(pipe, name).parent
    # A folder may spell the name in another order or letter case. The usual spelling comes first.
    for own in sorted(store.glob("*/"), key=lambda folder: folder.name != name):
        if canonical_name(own.name) == name and ((own / CONFIG_FILE).exists() or (own / WEIGHTS_FILE).exists()):
            yield EFAAdapter.load(own)
    if model and Path(model, BESIDE_MODEL, name).is_dir():
        yield beside_model(model, name)
    unanswered: list[UserError] = []
    if _HUB_ID.fullmatch(model) and not Path(model).exists():
        try:
            yield from _published(model, f"{BESIDE_MODEL}/{name}", hub | {"revision": None} if repo else hub)
        except UserError as error:
            unanswered.append(error)  # being offline must not hide the places that come after
    for subfolder in (f"{BESIDE_MODEL}/{name}", "") if repo else ():
        yield from (one for one in _published(str(repo), subfolder, hub) if canonical_name(one.config.name) == name)
    for cause in unanswered:
        raise UserError(
            f'{cause} So it is unknown whether the model has a "{name}" adapter. '
            'To do without one, pass method="repaint" (--method repaint).'
        ) from cause


def _published(repo: str, subfolder: str, hub: dict[str, Any]) -> list[EFAAdapter]:
    """The adapter, or none if the Hub says that there is none, or has said so before and cannot be reached now."""
    with hub_errors(repo):
        try:
            return [_download(repo, subfolder, **hub)]
        except errors.EntryNotFoundError as error:
            file = f"{subfolder}/{CONFIG_FILE}".lstrip("/")
            cached = try_to_load_from_cache(repo, file, hub.get("cache_dir"), hub.get("revision"))
            if cached is _CACHED_NO_EXIST or (cached is None and isinstance(error, errors.RemoteEntryNotFoundError)):
                return []
            raise


def _download(repo: str, subfolder: str, **hub: Any) -> EFAAdapter:
    folder = Path(hf_hub_download(repo, CONFIG_FILE, subfolder=subfolder, **hub)).parent
    hub["revision"] = folder.parts[-1 - len(Path(subfolder).parts)]  # the config's commit, even if the branch moves
    hf_hub_download(repo, WEIGHTS_FILE, subfolder=subfolder, **hub)
    return EFAAdapter.load(folder)
