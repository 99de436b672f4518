"""A small BERT that says who is in a prompt, and what each word does in it.

`examples/reader/train.py` trains it. It runs in NumPy, so that it loads quickly and has nothing to do with the device,
precision, autocast or random state that the caller has set for torch.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from .lexicon import DATA, kinds_in

BASE_MODEL, REVISION = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
WEIGHTS = DATA / "tagger.safetensors"

CASTS = ("one", "nobody", "group", "named", "foreign")
"""Who a prompt has in it; "foreign" where it is not in English."""
TAGS = ("person", "gender", "race", "age", "name", "history", "own")
"""What a word can do: be a person's noun, state an axis, name someone, set a scene in a time or a culture, or tell what
the person is like, has or does."""
HINTS = (
    "person", "maybe_person", "group", "plural", "animal", "creature", "compound", "phrase", "origin",
    "race_color", "gender_word", "gendered", "aged", "famous",
)  # fmt: skip
"""The kinds of word that the network is told of."""

_LAYERS, _HEADS = 6, 12
_WINDOW, _PIECES_IN_A_WORD = 256, 6


class Window(NamedTuple):
    """As many of a prompt's words as the network reads at once."""

    pieces: list[int]
    hints: np.ndarray
    """[pieces, HINTS]"""
    word_starts: list[int]


@dataclass(frozen=True)
class Tagging:
    casts: list[dict[str, float]]
    """The probability of each of `CASTS`, for each window."""
    tags: dict[str, np.ndarray]
    """For each of `TAGS`, its probability at each word."""


def base_file(name: str) -> Path:
    """A file of the pretrained model, downloaded once. With a pinned revision, the Hub is not asked again."""
    try:
        with hub_errors(BASE_MODEL):
            return Path(hf_hub_download(BASE_MODEL, name, revision=REVISION))
    except UserError as error:
        raise UserError(
            f"The prompt reader could not get its model (91 MB). {error}\n"
            f"Download it once with: hf download {BASE_MODEL} model.safetensors tokenizer.json --revision {REVISION}"
        ) from error


@cache
def _tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(base_file("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def windows(words: Sequence[str]) -> Iterator[Window]:
    tokenizer = _tokenizer()
    first, unknown, last = tokenizer.encode("[UNK]").ids
    no_hints = [False] * len(HINTS)
    pieces, hints, starts = [first], [no_hints], []
    for position, (word, kinds) in enumerate(zip(words, kinds_in(words), strict=True), 1):
        spelling = tokenizer.encode(word, add_special_tokens=False).ids[:_PIECES_IN_A_WORD] or [unknown]
        starts.append(len(pieces))
        pieces += spelling
        hints += [[hint in kinds for hint in HINTS]] * len(spelling)
        if position == len(words) or len(pieces) + _PIECES_IN_A_WORD >= _WINDOW:
            yield Window([*pieces, last], np.array([*hints, no_hints], np.float32), starts)
            pieces, hints, starts = [first], [no_hints], []


class Tagger:
    """The pretrained encoder with trained low-rank changes, an input for hints and two outputs."""

    def __init__(self, trained: dict[str, np.ndarray]) -> None:
        weights = load_file(base_file("model.safetensors"))
        weights |= {name: array.astype(np.float32) for name, array in trained.items()}
        for name in (name.removesuffix(".lora_A") for name in trained if name.endswith(".lora_A")):
            change = weights.pop(f"{name}.lora_B") @ weights.pop(f"{name}.lora_A")
            # Column by column, the matrices multiply faster.
            weights[f"{name}.weight"] = np.asfortranarray(weights[f"{name}.weight"] + change)
        self._weights = weights

    def __call__(self, words: Sequence[str]) -> Tagging:
        """Tag one or more words from `split_words`."""
        casts, tags = [], []
        for window in windows(words):
            states = self._encode(window)
            cast = _softmax(self._linear(states[0] + states.mean(0), "cast"))
            casts.append(dict(zip(CASTS, cast.tolist(), strict=True)))
            tags.append(0.5 + 0.5 * np.tanh(self._linear(states[window.word_starts], "tags") / 2))
        return Tagging(casts, dict(zip(TAGS, np.concatenate(tags).T, strict=True)))

    def _encode(self, window: Window) -> np.ndarray:
        length = len(window.pieces)
        states = self._norm(
            self._weights["embeddings.word_embeddings.weight"][window.pieces]
            + self._weights["embeddings.position_embeddings.weight"][:length]
            + self._weights["embeddings.token_type_embeddings.weight"][0]
            + self._linear(window.hints, "hints"),
            "embeddings",
        )
        for layer in (f"encoder.layer.{index}" for index in range(_LAYERS)):
            query, key, value = (
                self._linear(states, f"{layer}.attention.self.{part}").reshape(length, _HEADS, -1).swapaxes(0, 1)
                for part in ("query", "key", "value")
            )
            attended = _softmax(query / query.shape[-1] ** 0.5 @ key.mT) @ value
            states = self._add(states, attended.swapaxes(0, 1).reshape(length, -1), f"{layer}.attention.output")
            states = self._add(states, _gelu(self._linear(states, f"{layer}.intermediate.dense")), f"{layer}.output")
        return states

    def _add(self, states: np.ndarray, update: np.ndarray, name: str) -> np.ndarray:
        return self._norm(states + self._linear(update, f"{name}.dense"), name)

    def _linear(self, inputs: np.ndarray, name: str) -> np.ndarray:
        return inputs @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, states: np.ndarray, name: str) -> np.ndarray:
        standard = (states - states.mean(-1, keepdims=True)) / np.sqrt(states.var(-1, keepdims=True) + 1e-12)
        return standard * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]


def _softmax(scores: np.ndarray) -> np.ndarray:
    """In place: on long prompts, fresh arrays would cost more than the arithmetic."""
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(-1, keepdims=True)
    return scores


def _gelu(x: np.ndarray) -> np.ndarray:
    """The tanh approximation, which is within 0.001 of BERT's."""
    x *= 0.5 + 0.5 * np.tanh((0.0356774 * x * x + 0.7978846) * x)
    return x


_loading = threading.Lock()


@cache
def _shipped_tagger() -> Tagger:
    return Tagger(load_file(WEIGHTS))


def tag_words(words: Sequence[str]) -> Tagging:
    """Run the shipped tagger, which the first call loads."""
    with _loading:
        tagger = _shipped_tagger()
    return tagger(words)
