"""A user's prompts, from a text file or a table."""

import re
from pathlib import Path

from .._shared.errors import UserError
from .._shared.tables import MAX_TITLE_LINES, column_key, fold, is_table, read_table, read_text

MAX_PROMPTS, MAX_PROMPT_LENGTH = 1_000_000, 10_000
_HEADINGS = ("prompt", "prompts", "caption", "text")


def read_prompts(path: Path) -> list[tuple[str, str]]:
    """(prompt, group) pairs. A table needs a `prompt` column and may group its rows by `occupation` or `group`.

    A text file with no header has one prompt a line. A prompt with no group is a group of its own.
    """
    if is_table(path) or _has_header(lines := read_text(path).split("\n")):
        table = read_table(path, [_HEADINGS])
        groups = next((table[name] for name in ("occupation", "group") if name in table), [""] * len(table))
        rows = list(zip(table["prompt"], groups, strict=True))
    else:
        rows = [(line, "") for line in lines]
    prompts = [(" ".join(prompt.split()), fold(group or prompt)) for prompt, group in rows if prompt.strip()]
    if not prompts:
        raise UserError(f"{path} holds no prompts.")
    if len(prompts) > MAX_PROMPTS or any(len(prompt) > MAX_PROMPT_LENGTH or "\0" in prompt for prompt, _ in prompts):
        raise UserError(
            f"{path} must be text with at most {MAX_PROMPTS:,} prompts of {MAX_PROMPT_LENGTH:,} characters."
        )
    return prompts


def _has_header(lines: list[str]) -> bool:
    """Excel saves a sheet as .txt with tabs. Commas alone prove little: "a sign, text, 4k" is a prompt."""
    top = [line for line in lines[: MAX_TITLE_LINES + 1] if line.strip()]
    tabbed = {column_key(cell.strip('"')) for line in top if "\t" in line.strip() for cell in line.split("\t")}
    first = {column_key(cell.strip('"')) for line in top[:1] for cell in re.split("[,;|](?! )", line)}
    return bool(tabbed & set(_HEADINGS) or first & {"prompt", "prompts"})
