"""A CLIP tokenizer in which each word of the captions is one token, and any other text falls back to bytes."""

import random
import re
from collections import Counter

from captions import caption, sample_example
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTokenizer

MAX_TOKENS = 40
_END = "</w>"


def build_tokenizer() -> CLIPTokenizer:
    # The merges are listed here because the BPE trainer breaks ties differently from run to run.
    rng = random.Random(0)
    text = " ".join(caption(rng, sample_example(rng)) for _ in range(50_000)).lower()
    words = sorted(word for word, count in Counter(re.findall("'s|[a-z]+", text)).items() if count > 5)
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
