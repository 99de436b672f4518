"""Tokenizers in which each word of the captions is one token, and the CLIP text encoder that goes with one."""

import random
import re
from collections import Counter
from collections.abc import Callable

from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer, T5Tokenizer

MAX_TOKENS = 40
_END = "</w>"


def common_words(sample_caption: Callable[[random.Random], str]) -> list[str]:
    rng = random.Random(0)
    text = " ".join(sample_caption(rng) for _ in range(50_000)).lower()
    return sorted(word for word, count in Counter(re.findall("'s|[a-z]+", text)).items() if count > 5)


def clip_tokenizer(words: list[str]) -> CLIPTokenizer:
    """Any other text falls back to bytes."""
    # The merges are listed here because the BPE trainer breaks ties differently from run to run.
    letters = sorted(ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*letters, *(letter + _END for letter in letters)])}
    merges: list[tuple[str, str]] = []
    for word in words:
        while len(pieces := BPE(vocabulary, merges, end_of_word_suffix=_END).tokenize(word)) > 1:
            merges.append((pieces[0].value, pieces[1].value))
            vocabulary.setdefault("".join(merges[-1]), len(vocabulary))
    for special in ("<|startoftext|>", "<|endoftext|>"):
        vocabulary[special] = len(vocabulary)
    return CLIPTokenizer(vocab=vocabulary, merges=merges, model_max_length=MAX_TOKENS)


def t5_tokenizer(words: list[str], max_tokens: int) -> T5Tokenizer:
    """Any other text, capitals included, is unknown to it."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", ",", *(f"▁{word}" for word in words)]
    return T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0, model_max_length=max_tokens)


def untrained_clip(tokenizer: CLIPTokenizer, width: int, layers: int) -> CLIPTextModel:
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        projection_dim=width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=MAX_TOKENS,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return CLIPTextModel(config)
