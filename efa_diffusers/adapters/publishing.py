"""Publishes an adapter's folder."""

import html
import json
import re
import shutil
from pathlib import Path, PurePosixPath, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

from .._shared.hub import CARD, push_folder
from .._shared.text import read_text
from .config import CONFIG_FILE, SHEET_FILE, WEIGHTS_FILE


def push_adapter(folder: Path, repo_id: str, **options: Any) -> str:
    """Upload the adapter's own files, its card as it stands there. `options` are `push_folder`'s."""
    files = [CONFIG_FILE, WEIGHTS_FILE, *(name for name in (CARD, SHEET_FILE) if (folder / name).is_file())]
    if not (paths := _local_paths(json.loads((folder / CONFIG_FILE).read_bytes()).get("validation", {}))):
        return push_folder(folder, repo_id, files, **options)
    with TemporaryDirectory() as copy:
        for name in files:
            if name in (CONFIG_FILE, CARD):
                Path(copy, name).write_text(_shortened(read_text(folder / name), paths), "utf-8")
            else:
                shutil.copy(folder / name, copy)
        return push_folder(Path(copy), repo_id, files, **options)


def _local_paths(validation: dict[str, Any]) -> list[str]:
    """Adapters saved by 0.2 name a local judge, detector or segmenter by its whole path."""
    names = (part for key in ("judge", "segmenter") for part in re.split(r", | \+ ", str(validation.get(key, ""))))
    return [name for name in names if PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()]


def _shortened(text: str, paths: list[str]) -> str:
    for path in paths:
        folders = path.removesuffix(PureWindowsPath(path).name)
        for spelling in (folders, json.dumps(folders, ensure_ascii=False)[1:-1], html.escape(folders)):
            text = text.replace(spelling, "") if len(folders) > 1 else text
    return text
