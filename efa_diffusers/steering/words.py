"""The prompt that repaints a person."""

import re
from collections.abc import Mapping, Sequence

from ..attributes import Axis, Choice, add_words, with_standard_axes
from ..hosts import Host
from ..intent import Intent, PromptReader
from ..perception.labels import is_sure


def held_still(seen: Mapping[str, str], axes: Sequence[Axis]) -> dict[str, str]:
    """What the judge is sure of, on these axes and the standard ones. Naming it stops it from changing."""
    known = with_standard_axes(axes)
    return {name: str(v) for name, v in seen.items() if name in known and v in known[name].values and is_sure(v)}


def _nouns(intent: Intent) -> list[tuple[int, int]]:
    return [member.span for member in intent.group.members] if intent.group else list(filter(None, [intent.subject]))


def worded_prompt(
    prompt: str, drawn: Choice, held: Choice, axes: Sequence[Axis], reader: PromptReader, host: Host
) -> str:
    """The prompt with the drawn values, and with the held ones on axes that it does not state itself."""
    all_axes = list(with_standard_axes(axes).values())
    intent = reader(prompt, all_axes)
    named = " ".join(prompt[slice(*span)] for span in _nouns(intent))
    # Only `efa_attribute` draws on a stated axis, and it overrides the prompt.
    if overruled := [words for name, words in intent.stated.items() if name in drawn and words not in named]:
        prompt = re.sub(rf"\b({'|'.join(map(re.escape, overruled))})\b ?", "", prompt)
        intent = reader(prompt, all_axes)
    choice = {name: value for name, value in held.items() if name not in intent.stated} | dict(drawn)
    nouns = _nouns(intent)
    # All of a group get the words. Only the one person's mask follows them, and the others keep the layout.
    worded = prompt
    for span in sorted(nouns, reverse=True):
        worded = add_words(worded, span, choice, all_axes)
    if nouns and host.reads_whole(worded[: len(worded) - len(prompt) + max(nouns)[1]]):
        return worded
    # In front, because text encoders cut a long prompt short.
    return f"{add_words('a person', (2, 8), choice, all_axes)}, {prompt}"
