"""Folders for stock timm and stock transformers: gates are folded into the weights, and what was removed is zeros."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_input_data_config
from timm.models import get_model_args
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError

from ..model.checkpoint import write_weights_and_config
from ..model.from_transformers import TransformersClassifier, quiet_transformers
from ..model.last_layer import subset_of
from ..model.layout import layout_of
from ..model.metadata import CONFIG, KEY, label_names, metadata_of
from ..model.processors import ImageProcessor
from ..model.registry import stock_counterpart
from ..model.vit import ADDED_WEIGHTS, HeadFairViT
from ..model.weight_names import to_transformers_names

_ACTIVATIONS = {
    "GELU": "gelu",
    "GELUTanh": "gelu_pytorch_tanh",
    "QuickGELU": "quick_gelu",
    "ReLU": "relu",
    "SiLU": "silu",
}


class InexactError(Exception):
    """The form cannot give the model's logits. The message completes "because ..."."""


def has_removed_parts(model: HeadFairViT) -> bool:
    with torch.device("meta"):
        full = stock_counterpart(model)
    layout = layout_of(model)
    return any(
        len(heads) < block.attn.num_heads or width < block.mlp.fc2.in_features
        for heads, width, block in zip(layout.heads, layout.mlp_widths, full.blocks, strict=True)
    )


def _require_plain(model: Any) -> None:
    if subset_of(model):
        raise InexactError("a second classifier decides among the classes that were fixed, and stock models have one")
    if isinstance(model, HeadFairViT) and any(block.region_bias.weight.any() for block in model.blocks):
        raise InexactError(
            "this model needs its bias mask, which stock models lack (--no-bias-mask trains one without)"
        )


def _stock_weights(model: HeadFairViT, stock: Any) -> dict[str, Tensor]:
    weights = {name: value for name, value in model.state_dict().items() if not any(p in name for p in ADDED_WEIGHTS)}
    for number, (block, full) in enumerate(zip(model.blocks, stock.blocks, strict=True)):
        attention, name = block.attn, f"blocks.{number}"
        rows = torch.arange(3 * full.attn.attn_dim).view(3, full.attn.num_heads, -1)[:, block.head_ids]
        weights[f"{name}.attn.proj.weight"] = attention.norm(attention.proj.weight)
        places = {"attn.qkv.weight": rows, "attn.qkv.bias": rows, "attn.proj.weight": rows[0]}
        if (width := block.mlp.fc2.in_features) < full.mlp.fc2.in_features:
            places |= dict.fromkeys(("mlp.fc1.weight", "mlp.fc1.bias", "mlp.fc2.weight"), torch.arange(width))
        for part, index in places.items():
            if (key := f"{name}.{part}") in weights:
                empty, axis = torch.zeros(full.get_parameter(part).shape), int("proj" in part or "fc2" in part)
                weights[key] = empty.index_copy(axis, index.flatten(), weights[key])
    return weights


def _write_without_metadata(model: Any, folder: Path) -> None:
    write_weights_and_config(model, folder)
    config = json.loads((folder / CONFIG).read_bytes())
    config.pop(KEY, None)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def write_timm(model: Any, folder: Path) -> Callable[[Tensor], Tensor]:
    _require_plain(model)
    if isinstance(model, TransformersClassifier):
        raise InexactError("it is a transformers model, which --to transformers writes")
    if isinstance(model, HeadFairViT):
        if model.joins_mean:
            raise InexactError(
                "timm has no classifier like that of transformers' DINOv2, which --to transformers writes"
            )
        stock = stock_counterpart(model)
        stock.load_state_dict(_stock_weights(model, stock))
        model = stock
    _write_without_metadata(model, folder)
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def write_transformers(model: Any, folder: Path) -> Callable[[Tensor], Tensor]:
    """As one of transformers' own models if that is exact, and else as a timm model, which it loads through timm."""
    from transformers import AutoModelForImageClassification

    _require_plain(model)
    is_multi_label = metadata_of(model).kind == "multi-label"
    with quiet_transformers():
        native = model if isinstance(model, TransformersClassifier) else _as_transformers_vit(model)
        if native is None:
            write_timm(model, folder)
        else:
            if is_multi_label:
                native.inner.config.problem_type = "multi_label_classification"
            native.write(folder, label_names(model))
            config = json.loads((folder / CONFIG).read_bytes())
            (folder / CONFIG).write_text(json.dumps({k: v for k, v in config.items() if k != KEY}, indent=2), "utf-8")
        loaded = AutoModelForImageClassification.from_pretrained(folder).eval()
    return lambda images: loaded(images).logits


def _as_transformers_vit(model: Any) -> TransformersClassifier | None:
    import transformers

    if not (isinstance(model, HeadFairViT) and _has_transformers_layout(model)):
        return None
    with torch.device("meta"):
        full = stock_counterpart(model)
    weights, data_config, block = _stock_weights(model, full), resolve_input_data_config(model), full.blocks[0]
    family = "DeiT" if model.num_prefix_tokens == 2 else "ViT"
    sizes: dict[str, Any] = {"intermediate_size": block.mlp.fc2.in_features}
    if model.joins_mean:
        family = "Dinov2WithRegisters" if model.num_reg_tokens else "Dinov2"
        sizes = {"mlp_ratio": block.mlp.fc2.in_features // model.embed_dim}
        sizes |= {"num_register_tokens": model.num_reg_tokens} if model.num_reg_tokens else {}
        if model.num_reg_tokens:  # its registers have no positions
            ahead, registers, patches = weights["pos_embed"].tensor_split([1, model.num_prefix_tokens], 1)
            weights |= {"pos_embed": torch.cat([ahead, patches], 1), "reg_token": weights["reg_token"] + registers}
    channels, height, width = data_config["input_size"]
    config = getattr(transformers, f"{family}Config")(
        hidden_size=model.embed_dim,
        num_hidden_layers=len(model.blocks),
        num_attention_heads=block.attn.num_heads,
        hidden_act=_ACTIVATIONS[type(block.mlp.act).__name__],
        layer_norm_eps=model.norm.eps,
        image_size=height if height == width else (height, width),
        patch_size=model.patch_embed.patch_size[0],
        num_channels=channels,
        qkv_bias=block.attn.qkv.bias is not None,
        num_labels=model.num_classes,
        **sizes,
    )
    inner = getattr(transformers, f"{family}ForImageClassification{'WithTeacher' * hasattr(model, 'head_dist')}")(
        config
    )
    inner.load_state_dict(to_transformers_names(weights, inner))
    native: Any = TransformersClassifier(inner, data_config)
    own = metadata_of(model).image_processor
    try:
        native.image_processor = own if own and own.size == (height, width) else ImageProcessor.like(data_config)
    except UserError:
        return None
    return native


def _has_transformers_layout(model: HeadFairViT) -> bool:
    block = model.blocks[0]
    extras = [
        model.norm_pre,
        model.fc_norm,
        model.patch_embed.norm,
        block.attn.q_norm,
        getattr(block.mlp, "norm", None),
    ]
    return (
        all(isinstance(layer, nn.Identity) for layer in (*extras, *([] if model.joins_mean else [block.ls1])))
        and isinstance(model.norm, nn.LayerNorm)
        and type(block.mlp).__name__ == "Mlp"
        and type(block.mlp.act).__name__ in _ACTIVATIONS
        and model.global_pool == "token"
        and model.pos_embed is not None
        and not model.no_embed_class
        and (model.joins_mean or model.num_prefix_tokens <= 2)
        and get_model_args(model).get("proj_bias", True)
    )
