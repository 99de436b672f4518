"""A ViT's weights under timm's names and under transformers'."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Patterns for the ends of transformers' names, each with timm's.
_NAMES = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.register_tokens": "reg_token",
    r"embeddings\.patch_embeddings\.projection\.(\w+)": r"patch_embed.proj.\1",
    r"layers?\.(\d+)\.(?:layernorm_before|norm1)\.(\w+)": r"blocks.\1.norm1.\2",
    r"layers?\.(\d+)\.(?:layernorm_after|norm2)\.(\w+)": r"blocks.\1.norm2.\2",
    r"layers?\.(\d+)\.attention\.[qkv]_proj\.(\w+)": r"blocks.\1.attn.qkv.\2",
    r"layers?\.(\d+)\.attention\.o_proj\.(\w+)": r"blocks.\1.attn.proj.\2",
    r"layers?\.(\d+)\.mlp\.(fc\d\.\w+)": r"blocks.\1.mlp.\2",
    r"layers?\.(\d+)\.layer_scale(\d)\.lambda1": r"blocks.\1.ls\2.gamma",
    r"layernorm\.(\w+)": r"norm.\1",
    r"(?:cls_)?classifier\.(\w+)": r"head.\1",
    r"distillation_classifier\.(\w+)": r"head_dist.\1",
}


def _timm_names(inner: Any) -> dict[str, str]:
    # Without a teacher's classifier, DeiT's second token is just a register.
    second = "dist_token" if hasattr(inner, "distillation_classifier") else "reg_token"
    return {
        name: match.expand(timm_name)
        for name in inner.state_dict()
        for pattern, timm_name in (_NAMES | {r"embeddings\.distillation_token": second}).items()
        if (match := re.search(rf"(?:^|\.){pattern}$", name))
    }


def to_timm_names(inner: Any, size: Sequence[int]) -> dict[str, Tensor]:
    """The weights of a transformers ViT, DeiT or DINOv2 classifier, for images of this size."""
    parts: dict[str, list[Tensor]] = {}
    own = inner.state_dict()
    for name, timm_name in _timm_names(inner).items():  # queries, keys and values come in that order
        parts.setdefault(timm_name, []).append(own[name])
    weights = {name: torch.cat(values) for name, values in parts.items()}
    if inner.config.model_type.startswith(
        "dinov2"
    ):  # it resamples its positions in every call, and registers have none
        tokens = torch.empty(
            1, 1 + (size[0] // inner.config.patch_size) * (size[1] // inner.config.patch_size), inner.config.hidden_size
        )
        positions = inner.base_model.embeddings.interpolate_pos_encoding(tokens, *size)
        registers = torch.zeros_like(weights.get("reg_token", positions[:, :0]))
        weights["pos_embed"] = torch.cat([positions[:, :1], registers, positions[:, 1:]], 1)
    return weights


def to_transformers_names(weights: dict[str, Tensor], inner: Any) -> dict[str, Tensor]:
    """A state dict for `inner`, which keeps its own values for the weights that timm's model lacks."""
    renamed = inner.state_dict()
    for name, timm_name in _timm_names(inner).items():
        if timm_name in weights:
            third = re.search(r"\.([qkv])_proj\.", name)
            renamed[name] = weights[timm_name].chunk(3)["qkv".index(third[1])] if third else weights[timm_name]
    return renamed
