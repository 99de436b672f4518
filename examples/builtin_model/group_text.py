"""The groups model's two text encoders. As in Flux, they are trained first and then frozen.

They learn to predict a scene from its prompt, which costs a small part of what a denoiser's step does.
"""

import random
from dataclasses import astuple
from pathlib import Path

import torch
from group_captions import GroupExample, group_caption, sample_group_example
from optimise import optimise
from pictures import VALUES
from tokenizer import clip_tokenizer, common_words, t5_tokenizer, untrained_clip
from torch.nn.functional import cross_entropy
from transformers import T5Config, T5EncoderModel

from efa_diffusers._shared.scenes import looks

POOLED_WIDTH, TOKEN_WIDTH, T5_TOKENS = 128, 48, 24
_BATCH, _MOST_VALUES = 64, 16


def _facts(example: GroupExample) -> list:
    """What a prompt can tell of its scene. Those about people are None if there are none."""
    group = example.group
    facts = [len(group.people), group.sky, group.tall_building, *astuple(looks.BUILDINGS[group.place])]
    # From the right, because a fourth person joins on the left.
    described = [(person, role.stated) for role in example.roles for person in role.people][::-1]
    for place in range(4):
        if not described:
            facts += [None] * 10
            continue
        person, stated = described[min(place, len(described) - 1)]
        facts += [*astuple(looks.outfit_of(person)), *(getattr(person, axis) for axis in VALUES)]
        facts += [axis in stated and getattr(person, axis) for axis in VALUES]
    return facts


def train_text_encoders(work: Path, device: torch.device, *, steps: int, seed: int) -> dict:
    """The tokenizers and the encoders, under the names that `FluxPipeline` gives them."""
    torch.manual_seed(seed)
    words = common_words(lambda rng: group_caption(rng, sample_group_example(rng)))
    tokenizer, tokenizer_2 = clip_tokenizer(words), t5_tokenizer(words, T5_TOKENS)
    clip = untrained_clip(tokenizer, POOLED_WIDTH, layers=2)
    shape = {"d_model": TOKEN_WIDTH, "d_kv": 12, "d_ff": 2 * TOKEN_WIDTH, "num_layers": 1, "num_heads": 4}
    t5 = T5EncoderModel(T5Config(vocab_size=len(tokenizer_2), dropout_rate=0.0, **shape))
    rng = random.Random(seed)
    scenes = [_facts(sample_group_example(rng)) for _ in range(10_000)]
    values = [list(dict.fromkeys(column)) for column in zip(*scenes, strict=True)]
    probes = [torch.nn.Linear(width, len(values) * _MOST_VALUES) for width in (POOLED_WIDTH, TOKEN_WIDTH)]
    networks = torch.nn.ModuleList([clip, t5, *probes]).to(device)

    def loss_at(step: int) -> torch.Tensor:
        rng = random.Random(f"text {seed} {step}")
        examples = [sample_group_example(rng) for _ in range(_BATCH)]
        prompts = [group_caption(rng, example) for example in examples]
        right = [list(map(list.index, values, _facts(example), strict=True)) for example in examples]
        tokens = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt").input_ids
        tokens_2 = tokenizer_2(prompts, padding="max_length", truncation=True, return_tensors="pt").input_ids
        summaries = clip(tokens.to(device)).pooler_output, t5(tokens_2.to(device))[0][:, 0]
        logits = [probe(summary).view(-1, _MOST_VALUES) for probe, summary in zip(probes, summaries, strict=True)]
        return sum(cross_entropy(each.float(), torch.tensor(right, device=device).flatten()) for each in logits)

    optimise(networks, loss_at, steps=steps, rate=4e-3, seed=seed, checkpoint=work / "text.safetensors")
    networks.requires_grad_(False).eval()
    return {"tokenizer": tokenizer, "tokenizer_2": tokenizer_2, "text_encoder": clip, "text_encoder_2": t5}
