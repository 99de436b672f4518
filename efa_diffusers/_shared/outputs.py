"""The rule for what a command writes: check before the work, never replace an input, replace only our own files."""

import hashlib
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from .errors import UserError
from .files import atomic_file, atomic_files

JOURNAL = ".written.jsonl"
State = Literal["absent", "ours", "unfinished", "edited", "another command's", "unknown"]
_REFUSALS: dict[State, str] = {
    "ours": "already exists",
    "edited": "already exists, and was changed after it was written",
    "another command's": "already exists, and another command wrote it",
    "unknown": "already exists, and there is no record that this command wrote it",
}


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Outputs:
    """The files that one command writes in one folder. Making it checks them all, and writes nothing.

    A journal in the folder gets each file's hash before the file gets its name, so no kill leaves one unaccounted for.

    Args:
        folder: Where the files go. It need not exist.
        command: Who writes them. One command does not replace another's files.
        names: Every file that the command may write, relative to `folder`, with forward slashes.
        inputs: The files that the command reads. Nothing, not even `overwrite`, replaces one.
        overwrite: The user's permission to replace the named files, whoever wrote them.
        repeatable: Whether a second run may replace the first one's unchanged files without that permission.
            True suits a report, and False a trained model.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        command: str,
        names: Iterable[str],
        *,
        inputs: Iterable[str | os.PathLike[str] | None] = (),
        overwrite: bool = False,
        repeatable: bool = True,
    ) -> None:
        self.folder, self.command, self.names = Path(folder), command, list(names)
        self.overwrite, self.repeatable = overwrite, repeatable
        self._inputs = {_identity(path) for path in inputs if path and Path(path).is_file()}
        self._written: dict[str, dict[str, tuple[str, bool]]] = defaultdict(dict)  # name, hash: command, finished
        self._check_folder()
        self._read_journal()
        self.check(self.names)

    def state(self, name: str) -> State:
        """Whose the file is. "unfinished" is one of several that a killed run was moving into place."""
        path = self.folder / name
        if not os.path.lexists(path):
            return "absent"
        if name not in self._written or not path.is_file():
            return "unknown"
        if (entry := self._written[name].get(digest(path))) is None:
            return "edited"
        command, finished = entry
        return "another command's" if command != self.command else "ours" if finished else "unfinished"

    def check(self, names: Iterable[str]) -> None:
        """Raise unless these files may be written."""
        for name in names:
            path = self.folder / name
            if "/" in name and path.parent.is_file():
                raise UserError(f"{path.parent} is a file, where a folder is to be written. Choose another place.")
            if path.is_dir():
                raise UserError(f"{path} is a folder, where a file is to be written. Choose another place.")
            if path.exists() and _identity(path) in self._inputs:
                raise UserError(f"{path} is an input of this command, which would replace it. Choose another place.")
            if self.overwrite or (state := self.state(name)) in ("absent", "unfinished"):
                continue
            if not (state == "ours" and self.repeatable):
                raise UserError(
                    f"{path} {_REFUSALS[state]}. Choose another place, or pass --overwrite (overwrite=True in Python)."
                )

    @contextmanager
    def file(self, name: str) -> Iterator[Path]:
        """Yield a path to write one file to. It need not be among `names`, and other files are left alone."""
        with atomic_file(self.folder / name) as draft:
            yield draft
            self.check([name])
            self._record(self.folder, {name: digest(draft)}, finished=True)

    @contextmanager
    def files(self, *, outdated: Iterable[str] = ()) -> Iterator[Path]:
        """Yield an empty folder in which to write the whole result, subfolders included.

        Afterwards, a file among `names` that an earlier run wrote and this one did not is removed, unless it was
        edited. With `overwrite`, so are the `outdated` ones, which the caller knows for ours without the journal.
        """
        with atomic_files(self.folder) as draft:
            yield draft
            new = {path.relative_to(draft).as_posix(): digest(path) for path in draft.rglob("*") if path.is_file()}
            self._read_journal()
            self.check(new)
            self._record(self.folder if self.folder.exists() else draft, new, finished=False)
        known = set(outdated) if self.overwrite else set()
        for name in set(self.names) - set(new):
            state = self.state(name)
            if state in ("ours", "unfinished", "another command's") or (state == "unknown" and name in known):
                self._remove(name)
        self._record(self.folder, new, finished=True)

    def _remove(self, name: str) -> None:
        (self.folder / name).unlink()
        with suppress(OSError):  # a folder that holds anything else stays
            for parent in Path(name).parents[:-1]:
                (self.folder / parent).rmdir()

    def _check_folder(self) -> None:
        nearest = next(place for place in (self.folder, *self.folder.absolute().parents) if os.path.lexists(place))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise UserError(f"Cannot write in {self.folder}: {error.strerror} ({nearest}).") from error

    def _read_journal(self) -> None:
        with suppress(FileNotFoundError), (self.folder / JOURNAL).open("rb") as journal:
            for line in journal:
                with suppress(ValueError, TypeError, AttributeError):  # such as a line that a kill cut short
                    self._remember(**json.loads(line))

    def _remember(self, command: str, files: Mapping[str, str], finished: bool) -> None:
        for name, content in files.items():
            self._written[name][content] = (command, finished)

    def _record(self, folder: Path, files: Mapping[str, str], *, finished: bool) -> None:
        with (folder / JOURNAL).open("a", encoding="utf-8") as journal:
            journal.write("\n" + json.dumps({"command": self.command, "files": files, "finished": finished}))
        self._remember(self.command, files, finished)


def _identity(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The same through links, and for names that differ in letter case where the file system ignores it."""
    status = Path(path).stat()
    return status.st_dev, status.st_ino
