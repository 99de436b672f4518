"""Talks to the Hugging Face Hub, and says in plain words why it could not."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, errors

from .errors import UserError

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


@contextmanager
def hub_errors(repo_id: str) -> Iterator[None]:
    """Turn the Hub client's failures inside the block into a `UserError`."""
    try:
        yield
    except Exception as error:
        # diffusers restates the client's errors, and calls a Hub that is offline a missing file.
        for failure, (kind, cause) in product((error, error.__context__), _CAUSES.items()):
            if isinstance(failure, kind):
                detail = " ".join(str(failure).split())
                raise UserError(f"Cannot use {repo_id!r} on the Hub: {cause.format(detail=detail)}.") from error
        raise


def push_folder(
    folder: Path, repo_id: str, files: Sequence[str], *, private: bool = True, token: str | None = None
) -> str:
    """Upload the named files, and nothing else that lies in `folder`, in one commit. Return the repository's URL.

    `private` applies when the repository is new; an existing one keeps its visibility.
    """
    if missing := [name for name in files if not (folder / name).is_file()]:
        raise UserError(f"{folder} has no {', '.join(missing)}.")
    api = HfApi(token=token)
    with hub_errors(repo_id):
        url = api.create_repo(repo_id, private=private, exist_ok=True)
        additions = [CommitOperationAdd(name, folder / name) for name in files]
        api.create_commit(url.repo_id, additions, commit_message="Upload model")
    return str(url)
