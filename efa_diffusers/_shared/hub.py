"""Talks to the Hugging Face Hub, and says in plain words why it could not."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from json import JSONDecodeError
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, HfApi, errors

from .errors import UserError
from .text import read_text

CARD = "README.md"
_PUSHED_CARDS = ".pushed-cards"
_SEALED = re.compile(r"(.*)\n<!-- generated card (\w+) -->\s*", re.DOTALL)
_BUSY = (429, *range(500, 600))
_OUTAGE = "the Hub is out of service or busy ({detail}). Try again later"
_LOG_IN = "log in with `hf auth login`"
# In order: a subclass stands before its parent.
_CAUSES: dict[type[Exception], str] = {
    errors.HFValidationError: "it is not a repository id of the form owner/name",
    errors.GatedRepoError: f"it is gated. Accept its terms on the Hub, then {_LOG_IN}",
    errors.RepositoryNotFoundError: f"it does not exist, or it is private and you need to {_LOG_IN}",
    errors.RevisionNotFoundError: "it has no such revision",
    errors.RemoteEntryNotFoundError: "it lacks a file that is needed ({detail})",
    errors.LocalEntryNotFoundError: "the Hub cannot be reached and there is no cached copy",
    errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE is set",
    errors.LocalTokenNotFoundError: f"you need to {_LOG_IN}",
    errors.HfHubHTTPError: f"the Hub refused ({{detail}}). If your token lacks the right, {_LOG_IN}",
    errors.HTTPError: "the Hub cannot be reached ({detail})",
}
log = logging.getLogger(__name__)


@contextmanager
def hub_errors(repo_id: str) -> Iterator[None]:
    """Turn the Hub client's failures inside the block into a `UserError`."""
    try:
        yield
    except Exception as error:
        if cause := _cause(error):
            raise UserError(f"Cannot use {repo_id!r} on the Hub: {cause}.") from error
        raise


def _cause(error: Exception) -> str | None:
    # diffusers restates the client's errors, and calls a Hub that is offline a missing file.
    failures = (error, error.__context__, error.__cause__)
    if isinstance(error, UserError):
        return None
    for failure in failures:
        if isinstance(failure, errors.HfHubHTTPError) and (status := failure.response.status_code) in _BUSY:
            return _OUTAGE.format(detail=f"HTTP {status}")
        # The client reads some answers as JSON before it looks at their status.
        if isinstance(failure, JSONDecodeError) and failure.doc.lstrip().startswith("<"):
            return _OUTAGE.format(detail="a web page came in place of its answer")
    for failure, (kind, cause) in product(failures, _CAUSES.items()):
        if isinstance(failure, kind):
            return cause.format(detail=" ".join(str(failure).split()))
    return None


def public_name(source: str | os.PathLike[str]) -> str:
    """A Hub id as it is, and a local file or folder without the folders above it, which may name its owner."""
    path = Path(source).expanduser()
    return path.absolute().name if os.fspath(source) and (path.is_absolute() or path.exists()) else os.fspath(source)


def _hash(card: str) -> str:
    return hashlib.sha256(card.replace("\r\n", "\n").strip().encode()).hexdigest()[:32]


def seal_card(card: str) -> str:
    """The card with its own hash in a closing comment, by which a push knows that nobody has edited it."""
    return f"{card.rstrip()}\n\n<!-- generated card {_hash(card)} -->\n"


def _is_generated(card: str) -> bool:
    return (match := _SEALED.fullmatch(card)) is not None and _hash(match[1]) == match[2]


def push_folder(
    folder: Path,
    repo_id: str,
    files: Sequence[str],
    *,
    private: bool = True,
    token: str | None = None,
    overwrite: bool = False,
) -> str:
    """Upload the named files, and nothing else that lies in `folder`, in one commit. Return the repository's URL.

    `private` applies when the repository is new; an existing one keeps its visibility. Its README is replaced only
    if it is a generated card that nobody edited, an earlier draft of this folder's edited card, or with `overwrite`.
    """
    if missing := [name for name in files if not (folder / name).is_file()]:
        raise UserError(f"{folder} has no {', '.join(missing)}.")
    api = HfApi(token=token)
    card = read_text(folder / CARD) if CARD in files else None
    with hub_errors(repo_id):
        url = api.create_repo(repo_id, private=private, exist_ok=True)
        published, commit = (None, None) if card is None or overwrite else _published_card(api, url.repo_id)
        kept = card is not None and published is not None and not _may_replace(published, card, folder)
        additions = [CommitOperationAdd(name, folder / name) for name in files if name != CARD]
        if card is not None and not kept:
            additions.append(CommitOperationAdd(CARD, card.encode()))
        try:
            api.create_commit(url.repo_id, additions, commit_message="Upload model", parent_commit=commit)
        except ValueError as error:
            if isinstance(error.__cause__, errors.BadRequestError):  # the Hub checks the card's YAML
                raise UserError(f"The Hub refused {folder / CARD}: {' '.join(str(error).split())}") from None
            raise
    if kept:
        log.warning(
            f"The README of {url.repo_id} holds somebody's own text, so it was kept, and may describe another model. "
            "Bring it up to date from the local card, or push with --overwrite to replace it."
        )
    elif card is not None and not _is_generated(card):
        with suppress(OSError), (folder / _PUSHED_CARDS).open("a") as record:  # the folder may be read-only
            print(_hash(card), file=record)
    return str(url)


def _published_card(api: HfApi, repo_id: str) -> tuple[str | None, str | None]:
    """The repository's README and commit. The cache is an empty one, so that an outage cannot yield an old copy."""
    with TemporaryDirectory() as cache, suppress(errors.RemoteEntryNotFoundError, errors.RevisionNotFoundError):
        path = Path(api.hf_hub_download(repo_id, CARD, cache_dir=cache))
        return path.read_text("utf-8", "replace"), path.parent.name
    return None, None


def _may_replace(published: str, card: str, folder: Path) -> bool:
    record = folder / _PUSHED_CARDS
    drafts = record.read_text().split() if record.exists() and not _is_generated(card) else []
    return not published.strip() or _is_generated(published) or _hash(published) in (_hash(card), *drafts)
