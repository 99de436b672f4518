"""Train the prompt reader's tagger on the CPU.

    python -m examples.reader.train --sources FOLDER

corpora.py says what the folder holds. The weights are low-rank changes to a pretrained encoder, and hold no text.
"""

import random
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import torch
import tyro
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm
from transformers import BertModel, get_linear_schedule_with_warmup

from efa_diffusers.intent.tagger import BASE_MODEL, CASTS, HINTS, REVISION, TAGS, WEIGHTS, windows

from . import corpora
from .made_up import Example, Grammar, from_labelled, tokens_of

WRITTEN_CASES = Path(__file__).parents[2] / "tests/intent/training.csv"
MADE_UP = {"one": 3000, "group": 700, "named": 800, "nobody": 1000, "foreign": 150}
"""How many prompts of each cast the grammar adds to an epoch."""
RANK, PIECES_IN_A_BATCH, HINT_DROPOUT, HARD_REPEATS = 24, 512, 0.1, 3
IDLE = {"named": set(TAGS) - {"name"}, "foreign": set(TAGS), "nobody": {"gender", "age", "history", "own"}}
"""The tags that do not matter in a cast for which nothing is drawn."""
UNKNOWN = -1


class Network(nn.Module):
    """What `efa_diffusers.intent.tagger.Tagger` computes, for training."""

    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel.from_pretrained(
            BASE_MODEL,
            revision=REVISION,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
            attn_implementation="eager",
        )
        self.bert.pooler = None
        lora = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=["query", "key", "value", "dense"])
        inject_adapter_in_model(lora, self.bert)
        width = self.bert.config.hidden_size
        self.hints = nn.Linear(len(HINTS), width)
        self.cast, self.tags = nn.Linear(width, len(CASTS)), nn.Linear(width, len(TAGS))
        nn.init.zeros_(self.hints.weight)
        nn.init.zeros_(self.hints.bias).requires_grad_(False)

    def forward(self, pieces: Tensor, hints: Tensor) -> tuple[Tensor, Tensor]:
        present = pieces > 0
        inputs = self.bert.embeddings.word_embeddings(pieces) + self.hints(hints)
        states = self.bert(inputs_embeds=inputs, attention_mask=present).last_hidden_state
        mean = (states * present[..., None]).sum(1) / present.sum(1, keepdim=True)
        return self.cast(states[:, 0] + mean), self.tags(states)

    def trained(self) -> dict[str, Tensor]:
        """The weights that ship, under their names in the file."""
        return {
            name.removeprefix("bert.").removesuffix(".default.weight"): weight.detach()
            for name, weight in self.named_parameters()
            if weight.requires_grad or not name.startswith("bert.")
        }

    def load(self, path: Path) -> None:
        saved = load_file(path)
        for name, weight in self.trained().items():
            weight.copy_(saved[name])


def written_cases() -> Iterator[Example]:
    """The test suite's cases, which say what is stated but not by which words."""
    for row in corpora.read_rows(WRITTEN_CASES):
        cast = {"named": "named", "nobody": "nobody", "several": "group"}.get(row["kind"], "one")
        kept = frozenset(axis for axis in ("gender", "race", "age") if row[axis] == "keep")
        somewhere = {"one": kept, "named": frozenset({"name"})}.get(cast, frozenset())
        yield Example(tokens_of(row["prompt"], {}), cast, somewhere).doubting({*kept, *somewhere, "person", "own"})


def benchmark_cases(sources: Path, grammar: Grammar) -> Iterator[Example]:
    """The parts of DoFaiR and MAGBIG that are not for testing."""
    for group, event in corpora.dofair(sources, test=False):
        cast, who = grammar.rng.choice([("one", f"a {corpora.one_of(group)}")] * 2 + [("group", f"the {group}")])
        example = grammar.example(cast, f"{{lead}} {who} {{during}} the [h:{event}]")
        yield example.doubting(set(TAGS) - {"name"})
    for table in ("occ_english", "indirect:gender_neutral/occ_english"):
        for prompt in corpora.magbig(sources, table, test=False):
            yield grammar.example("one", prompt).doubting({"person", "own"})


def tensors(example: Example) -> tuple[Tensor, ...]:
    """Pieces, hints, each piece's targets, the cast, and the tags that some word has."""
    window = next(windows([token.text for token in example.tokens]))
    targets = [[UNKNOWN] * len(TAGS)] * len(window.pieces)
    for start, token in zip(window.word_starts, example.doubting(IDLE.get(example.cast, ())).tokens, strict=False):
        targets[start] = [1 if tag in token.tags else UNKNOWN if tag in token.unknown else 0 for tag in TAGS]
    is_word = torch.zeros(len(targets), dtype=torch.bool).index_fill(0, torch.tensor(window.word_starts), True)
    somewhere = torch.tensor([tag in example.somewhere for tag in TAGS]) & is_word[:, None]
    cast = torch.tensor([CASTS.index(example.cast)])
    return torch.tensor(window.pieces), torch.from_numpy(window.hints), torch.tensor(targets), cast, somewhere


def batches(examples: list[Example], rng: random.Random) -> list[list[tuple[Tensor, ...]]]:
    """Shuffled batches of prompts of like length."""
    rng.shuffle(examples)
    result: list[list[tuple[Tensor, ...]]] = []
    for pool in batched((tensors(example) for example in examples if example.tokens), 4096, strict=False):
        result.append([])
        for row in sorted(pool, key=lambda row: len(row[0])):
            if len(result[-1]) * len(row[0]) > PIECES_IN_A_BATCH:
                result.append([])
            result[-1].append(row)
    rng.shuffle(result)
    return result


def loss_of(network: Network, batch: list[tuple[Tensor, ...]], hint_dropout: float) -> Tensor:
    pieces, hints, targets, casts, somewhere = (
        pad_sequence(list(column), batch_first=True, padding_value=padding)
        for column, padding in zip(zip(*batch, strict=True), (0, 0, UNKNOWN, 0, 0), strict=True)
    )
    cast_scores, scores = network(pieces, hints * (torch.rand(*pieces.shape, 1) >= hint_dropout))
    known = targets != UNKNOWN
    word_loss = F.binary_cross_entropy_with_logits(scores[known], targets[known].float(), reduction="sum")
    best = scores.masked_fill(~somewhere, -1e4).amax(1)[somewhere.any(1)]
    cast_loss = F.cross_entropy(cast_scores, casts[:, 0], reduction="sum", label_smoothing=0.02)
    return (cast_loss + 0.5 * (word_loss + F.softplus(-best).sum())) / 32


def main(
    sources: Path,
    out: Path = WEIGHTS,
    start: Path | None = None,
    epochs: int = 7,
    learning_rate: float = 2e-3,
    hint_dropout: float = HINT_DROPOUT,
    seed: int = 0,
) -> None:
    """Train on the training part of the real prompts and on made-up ones.

    Args:
        sources: The folder of cloned repositories.
        out: The file for the weights.
        start: Weights to go on from.
        epochs: Passes over the real prompts, each with new made-up ones.
        learning_rate: Its peak.
        hint_dropout: The share of words whose hints are hidden. At 1 the word lists are not used.
        seed: For all randomness.
    """
    rng = random.Random(seed)
    torch.manual_seed(seed)
    labelled = corpora.real_prompts(sources, "training") + corpora.real_prompts(sources, "hard") * HARD_REPEATS
    grammar = Grammar(labelled, rng)
    real = [from_labelled(row) for row in labelled]
    steps = []
    for _ in range(epochs):
        examples = [*real, *written_cases(), *benchmark_cases(sources, grammar)]
        examples += filter(None, map(grammar.swap_subject, real))
        examples += (grammar.example(cast) for cast, count in MADE_UP.items() for _ in range(count))
        steps += batches(examples, rng)

    network = Network().train()
    if start:
        network.load(start)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, learning_rate, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(steps) // 20, len(steps))
    for batch in tqdm(steps, mininterval=30):
        loss_of(network, batch, hint_dropout).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    save_file({name: weight.half() for name, weight in network.trained().items()}, out)


if __name__ == "__main__":
    tyro.cli(main)
