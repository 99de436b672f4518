"""What each attention head does for, or to, the groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..data.batches import Preprocessor
from ..data.examples import Examples
from ..fitting.loop import Loop
from ..fitting.region_fit import fit_region_predictor, reset_region_predictor
from ..fitting.sampling import answer_weights, balanced_weights
from ..model.blocks import watch_attention
from ..model.vit import HeadFairViT, wrap
from ..scoring import mass_score, scored_region
from ..tasks import MISSING

_BATCH_SIZE = 16


@dataclass(frozen=True)
class HeadStudy:
    """Each score has one entry for each head that the model has, layer after layer."""

    model: HeadFairViT
    examples: Examples
    region_source: str
    scores: dict[str, np.ndarray]

    @property
    def heads(self) -> list[tuple[int, int]]:
        return [(layer, head) for layer, block in enumerate(self.model.blocks) for head in block.head_ids]

    def grid(self, score: str) -> np.ndarray:
        """`[layers, heads]`, with NaN for a head that was removed."""
        grid = np.full((len(self.model.blocks), self.model.blocks[0].unpruned_heads), np.nan)
        grid[tuple(zip(*self.heads, strict=True))] = self.scores[score]
        return grid

    def summary(self) -> dict[str, Any]:
        grids = {name: self.grid(name) for name in self.scores}
        facts = {"count": len(self.heads), "unpruned_count": grids["harm"].size, "rows": len(self.examples)}
        maps = {name: np.where(np.isnan(grid), np.array(None), grid).tolist() for name, grid in grids.items()}
        return facts | {"region_source": self.region_source} | maps


def attention_received(model: HeadFairViT, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and `[B, heads, N]`: the attention that each token receives, averaged over the queries."""
    with watch_attention(model.blocks, lambda attention: attention.detach().mean(2)) as received:
        return model(images), torch.cat(received, 1)


def study_heads(classifier: nn.Module, examples: Examples, *, min_cell: int, seed: int) -> HeadStudy:
    model = wrap(classifier).float().eval()
    examples = examples.take(examples.groups.codes != MISSING)
    examples = examples.take(examples.at_most(min(max(128, 16 * len(examples.groups.names)), 1024), seed))
    region_source = _ensure_regions(model, examples, seed)
    model.requires_grad_(False).set_grad_checkpointing(False)
    gates = [block.attn.norm.weight.requires_grad_(True) for block in model.blocks]
    preprocessor = Preprocessor(model)
    weights, loss_weights = (
        torch.from_numpy(weigh(examples)).float().to(preprocessor.device)
        for weigh in (balanced_weights, answer_weights)
    )
    totals: dict[str, Any] = dict.fromkeys(("harm", "region_score", "region_excess"), 0)
    by_group: dict[int, Any] = dict.fromkeys(examples.groups.codes.tolist(), 0)
    for batch in preprocessor.in_turn(examples, _BATCH_SIZE):
        rows = batch.rows.tolist()
        with torch.enable_grad():
            logits, received = attention_received(model, batch.images)
            loss = examples.task.loss(logits, batch.labels, loss_weights[rows])
            gradients = torch.autograd.grad(loss * len(rows), gates)
        region = scored_region(model, batch)
        score = mass_score(received[:, :, None], region)
        totals["harm"] += torch.cat(gates).detach() * torch.cat(gradients)
        totals["region_score"] += score.sum(0)
        totals["region_excess"] += (score - (2 * region.mean(1, keepdim=True) - 1)).sum(0)
        for group, weighted in zip(batch.groups.tolist(), received * weights[rows, None, None], strict=True):
            by_group[group] += weighted
    scores = {name: (total / len(examples)).cpu().numpy() for name, total in totals.items()}
    sizes = np.bincount(examples.groups.codes)
    maps = [total / total.sum(1, keepdim=True) for group, total in by_group.items() if sizes[group] >= min_cell]
    scores["group_difference"] = _widest_distance(maps) if len(maps) > 1 else np.full_like(scores["harm"], np.nan)
    return HeadStudy(model, examples, region_source, scores)


def _widest_distance(maps: list[Tensor]) -> np.ndarray:
    """For each head, the total variation distance between the two groups whose mean attention differs most."""
    by_head = torch.stack(maps, 1)
    return (torch.cdist(by_head, by_head, p=1).amax((1, 2)) / 2).cpu().numpy()


def _ensure_regions(model: HeadFairViT, examples: Examples, seed: int) -> str:
    if examples.has_region.all():
        return "the data's own regions"
    if model.region_predictor.is_trained():
        return "the model's predicted regions"
    reset_region_predictor(model, seed)
    with torch.enable_grad():
        fit_region_predictor(model, examples, Loop(accelerator=Accelerator(), seed=seed), steps=len(examples))
    return "regions learned from these rows"
