"""Masks heads, and removes heads and MLP channels from the weight matrices."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from timm.layers import Mlp
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError

from .blocks import HeadFairBlock
from .layout import Layout, layout_of, record_layout
from .vit import HeadFairViT, wrap


def mask_heads(model: nn.Module, heads: Mapping[int, Iterable[int]]) -> HeadFairViT:
    """A copy in which the `{layer: [head, ...]}` heads are still computed, but their gates are zero."""
    masked = wrap(model)
    for block, kept in zip(masked.blocks, _heads_without(masked, heads), strict=True):
        block.attn.norm.weight.data[[head not in kept for head in block.head_ids]] = 0
    return masked


def prune_heads(model: nn.Module, heads: Mapping[int, Iterable[int]]) -> HeadFairViT:
    """A copy without the `{layer: [head, ...]}` heads. Heads keep their numbers from the unpruned model."""
    pruned = wrap(model)
    keep_heads(pruned, _heads_without(pruned, heads))
    return pruned


def _heads_without(model: HeadFairViT, heads: Mapping[int, Iterable[int]]) -> list[list[int]]:
    kept = layout_of(model).heads
    for layer, removed in heads.items():
        if layer not in range(len(kept)):
            raise UserError(f"There is no layer {layer!r}: the model has layers 0 to {len(kept) - 1}.")
        gone = {int(head) for head in removed}
        if absent := gone - set(kept[layer]):
            raise UserError(f"Layer {layer} has no head {min(absent)}: its heads are {kept[layer]}.")
        kept[layer] = [head for head in kept[layer] if head not in gone]
    return kept


def keep_heads(model: HeadFairViT, heads: Sequence[Sequence[int]]) -> None:
    """Keep only the given heads of each layer, in place."""
    for layer, (block, kept) in enumerate(zip(model.blocks, heads, strict=True)):
        if not kept:
            raise UserError(f"Layer {layer} would have no heads left. Every layer keeps at least one.")
        if list(kept) != block.head_ids:
            _keep_positions(block, [block.head_ids.index(head) for head in kept])
    record_layout(model)


def _keep_positions(block: HeadFairBlock, positions: list[int]) -> None:
    attention = block.attn
    # The rows of qkv are ordered (3, heads, head_dim).
    rows = torch.arange(3 * attention.attn_dim, device="cpu").view(3, attention.num_heads, -1)[:, positions]
    _keep_outputs(attention.qkv, rows.flatten())
    _keep_inputs(attention.proj, rows[0].flatten())
    attention.norm.weight = _part(attention.norm.weight, positions)
    block.region_bias.weight = _part(block.region_bias.weight, positions)
    block.head_ids = [block.head_ids[position] for position in positions]
    attention.num_heads = len(positions)
    attention.attn_dim = len(positions) * attention.head_dim


def require_plain_mlps(model: HeadFairViT) -> None:
    if not all(type(block.mlp) is Mlp and isinstance(block.mlp.norm, nn.Identity) for block in model.blocks):
        raise UserError("Only plain two-layer MLPs can be narrowed. This model's are gated or normalised.")


def keep_channels(model: HeadFairViT, channels: Sequence[Tensor]) -> None:
    """Keep only the given hidden channels of each layer's MLP, in place."""
    require_plain_mlps(model)
    for block, kept in zip(model.blocks, channels, strict=True):
        _keep_outputs(block.mlp.fc1, kept)
        _keep_inputs(block.mlp.fc2, kept)
    record_layout(model)


def apply_layout(model: HeadFairViT, layout: Layout) -> None:
    """Give an unpruned model the shapes of a saved one."""
    full = layout_of(model)
    fits = len(layout.heads) == len(layout.mlp_widths) == len(full.heads) and all(
        kept == sorted(set(kept) & set(heads)) and width <= full_width
        for kept, heads, width, full_width in zip(
            layout.heads, full.heads, layout.mlp_widths, full.mlp_widths, strict=True
        )
    )
    if not fits:
        raise UserError("The checkpoint lists layers, heads or MLP widths that its backbone does not have.")
    keep_heads(model, layout.heads)
    if layout.mlp_widths != full.mlp_widths:
        keep_channels(model, [torch.arange(width, device="cpu") for width in layout.mlp_widths])


def _part(parameter: Tensor, index: Tensor | list[int] | tuple[slice, Tensor]) -> nn.Parameter:
    return nn.Parameter(parameter.detach()[index].contiguous(), requires_grad=parameter.requires_grad)


def _keep_outputs(linear: nn.Linear, index: Tensor) -> None:
    linear.weight, linear.out_features = _part(linear.weight, index), len(index)
    if linear.bias is not None:
        linear.bias = _part(linear.bias, index)


def _keep_inputs(linear: nn.Linear, index: Tensor) -> None:
    linear.weight, linear.in_features = _part(linear.weight, (slice(None), index)), len(index)
