from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.numpy import load_file

from efa_diffusers import UserError
from efa_diffusers.attributes import GENDER, RACE
from efa_diffusers.intent import read_prompt, reading, tagger
from examples.reader.train import Network


def test_it_computes_what_was_trained():
    network = Network().eval()
    assert set(network.trained()) == set(load_file(tagger.WEIGHTS))
    network.load(tagger.WEIGHTS)
    with torch.no_grad():
        words = ["an", "elderly", "peruvian", "glassblower", "and", "her", "cat"]
        [window] = tagger.windows(words)
        cast, tags = network(torch.tensor([window.pieces]), torch.from_numpy(window.hints)[None])

    tagging = tagger.tag_words(words)
    np.testing.assert_allclose(list(tagging.casts[0].values()), cast[0].softmax(-1), atol=0.003)
    np.testing.assert_allclose(list(tagging.tags.values()), tags[0, window.word_starts].sigmoid().T, atol=0.003)


def test_threads_agree_with_one_reader():
    prompts = [f"a {word} nurse in room {number}" for word in ("tall", "male", "Black") for number in range(5)]
    expected = [read_prompt(prompt, [GENDER, RACE]) for prompt in prompts]
    for cached in (reading.read, tagger._shipped_tagger):
        cached.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: read_prompt(prompt, [GENDER, RACE]), prompts)) == expected


def test_it_works_offline_once_downloaded(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert tagger.Tagger(load_file(tagger.WEIGHTS))(["a", "nurse"]).casts[0]["one"] > 0.5


def test_a_missing_model_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match="hf download sentence-transformers/all-MiniLM-L6-v2"):
        tagger.Tagger(load_file(tagger.WEIGHTS))
