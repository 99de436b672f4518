"""The prompt that a generator left in an image's metadata."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

from ..prompt_files import MAX_PROMPT_LENGTH

# AUTOMATIC1111, Forge, Fooocus and SwarmUI; InvokeAI; ComfyUI and efa generate; NovelAI.
_CHUNKS = ("parameters", "invokeai_metadata", "prompt", "Description")
_AFTER_PROMPT = re.compile(r"^(Negative prompt:|Steps: \d)", re.MULTILINE)
_TEXT_INPUTS = ("text", "text_g", "t5xxl", "clip_l", "prompt", "string", "value")
_LINKS = ("positive", "conditioning", "conditioning_1", "conditioning_to")


def prompt_in(image: Image.Image) -> str:
    """Empty if there is none, or none that can be read."""
    prompts = (_from_note(note) for note in _notes(image))
    return next((" ".join(each.split())[:MAX_PROMPT_LENGTH] for each in prompts if each.strip()), "")


def _notes(image: Image.Image) -> Iterator[str]:
    yield from (image.info[name] for name in _CHUNKS if isinstance(image.info.get(name), str))
    exif = image.getexif()
    if isinstance(graph := exif.get(Base.Model), str) and graph.startswith("prompt:"):  # ComfyUI's WebP
        yield graph.removeprefix("prompt:")
    comment = exif.get_ifd(IFD.Exif).get(Base.UserComment)
    if isinstance(comment, bytes):
        # Eight bytes name the encoding, but not its byte order. A Latin letter's zero byte shows that.
        text = comment[8:]
        wide = "utf-16-le" if text[1::2].count(0) > text[::2].count(0) else "utf-16-be"
        comment = text.decode(wide if comment.startswith(b"UNICODE") else "utf-8", "replace")
    if isinstance(comment, str):
        yield comment.replace("\0", "")


def _from_note(note: str) -> str:
    with suppress(ValueError, RecursionError):  # "{red|blue} hair" is a prompt
        if isinstance(fields := json.loads(note), dict):
            fields = inner if isinstance(inner := fields.get("sui_image_params"), dict) else fields
            named = (fields.get(name) for name in ("prompt", "positive_prompt", "Prompt"))
            return next((each for each in named if isinstance(each, str)), None) or _from_graph(fields)
    return _AFTER_PROMPT.split(note)[0]


def _from_graph(graph: Mapping[str, Any]) -> str:
    """ComfyUI saves its nodes. The prompt is the text that a sampler's or guider's positive input leads back to."""
    nodes = {name: node["inputs"] for name, node in graph.items() if isinstance(node, dict) and "inputs" in node}
    nodes = {name: inputs for name, inputs in nodes.items() if isinstance(inputs, dict)}
    # A guider that has no negative input calls the positive one "conditioning".
    starts = [name for name in nodes if "positive" in nodes[name] or {"model", "conditioning"} <= nodes[name].keys()]
    pending, visited = starts[::-1], set()
    while pending:
        if (name := pending.pop()) in visited or name not in nodes:
            continue
        visited.add(name)
        texts = [nodes[name].get(key) for key in (*_TEXT_INPUTS, "positive")]
        if text := next((each for each in texts if isinstance(each, str) and each.strip()), None):
            return text
        links = (nodes[name].get(key) for key in reversed((*_LINKS, *_TEXT_INPUTS)))
        pending += [str(link[0]) for link in links if isinstance(link, list) and link]
    return ""
