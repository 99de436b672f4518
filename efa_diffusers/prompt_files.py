"""A user's prompts, from a text file or a table."""

from pathlib import Path

from ._shared.errors import UserError
from ._shared.tables import fold, read_table, read_text

MAX_PROMPTS, MAX_PROMPT_LENGTH = 1_000_000, 10_000


def read_prompts(path: Path) -> list[tuple[str, str]]:
    """(prompt, group) pairs. A .csv or .tsv needs a `prompt` column and may group its rows by `occupation` or `group`.

    Any other file has one prompt a line. A prompt with no group is a group of its own.
    """
    if path.suffix.lower() in (".csv", ".tsv"):
        table = read_table(path, [("prompt", "prompts", "caption", "text")])
        groups = next((table[name] for name in ("occupation", "group") if name in table), [""] * len(table))
        rows = list(zip(table["prompt"], groups, strict=True))
    else:
        rows = [(line, "") for line in read_text(path).splitlines()]
    prompts = [(" ".join(prompt.split()), fold(group or prompt)) for prompt, group in rows if prompt.strip()]
    if not prompts:
        raise UserError(f"{path} holds no prompts.")
    if len(prompts) > MAX_PROMPTS or any(len(prompt) > MAX_PROMPT_LENGTH or "\0" in prompt for prompt, _ in prompts):
        raise UserError(
            f"{path} must be UTF-8 text with at most {MAX_PROMPTS:,} prompts of {MAX_PROMPT_LENGTH:,} characters."
        )
    return prompts
