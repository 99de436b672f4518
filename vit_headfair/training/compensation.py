"""Lets the units that stay stand in for those about to be removed, by least squares."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..model.vit import HeadFairViT
from .run import Run

CALIBRATION_ROWS = 192
# The answer is read from the class token, which is one token among fifty or more.
_PREFIX_WEIGHT = 8.0
_RIDGE = 0.01


@torch.no_grad()
def compensate(model: HeadFairViT, kept_inputs: Mapping[nn.Linear, Tensor], run: Run) -> None:
    """Regress each layer's doomed inputs on its kept ones, and move their weights onto those and the bias."""
    kept_inputs = {layer: kept for layer, kept in kept_inputs.items() if len(kept) < layer.in_features}
    for layer, moments in _input_moments(model, list(kept_inputs), run).items():
        width = layer.in_features
        kept = kept_inputs[layer].tolist()
        doomed = sorted(set(range(width)) - set(kept))
        known = kept if layer.bias is None else [*kept, width]  # the last input is the constant 1
        rows = moments[known].cpu().double()  # not every device has float64
        gram = rows[:, known]
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        moved = layer.weight[:, doomed] @ torch.linalg.solve(gram, rows[:, doomed]).T.float().to(moments.device)
        layer.weight[:, kept] += moved[:, : len(kept)]
        if layer.bias is not None:
            layer.bias.add_(moved[:, -1])


def _input_moments(model: HeadFairViT, layers: list[nn.Linear], run: Run) -> dict[nn.Linear, Tensor]:
    """Σ xxᵀ of each layer's inputs with a 1 appended, over rows from every cell."""
    totals = {layer: layer.weight.new_zeros(layer.in_features + 1, layer.in_features + 1) for layer in layers}

    def add(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        tokens = nn.functional.pad(inputs[0].float(), (0, 1), value=1)
        tokens[:, : model.num_prefix_tokens] *= np.sqrt(_PREFIX_WEIGHT)
        totals[layer].addmm_(tokens.flatten(0, 1).T, tokens.flatten(0, 1))  # in place, so autocast leaves it alone

    hooks = [layer.register_forward_pre_hook(add) for layer in layers]
    rows = run.training.at_most(CALIBRATION_ROWS, run.settings.seed)
    run.over_rows(model, run.training.take(rows), lambda batch: model(batch.images), "calibrating")
    for hook in hooks:
        hook.remove()
    return {layer: run.loop.accelerator.reduce(total, "sum") for layer, total in totals.items()}
