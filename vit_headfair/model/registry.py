"""Registers the models with timm. Importing this module is what makes `timm.create_model` know them."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
from timm.data import resolve_input_data_config
from timm.models import build_model_with_cfg, generate_default_cfgs, get_model_args, get_pretrained_cfg, register_model
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor

from efa_diffusers._shared.errors import UserError

from . import folders
from .last_layer import add_subset
from .layout import parse_layout
from .metadata import label_names, read_beside_weights
from .pruning import apply_layout
from .vit import ADDED_WEIGHTS, WRAPPED_ARCHITECTURE, HeadFairViT, convert

_STOCK = {
    "vit_ti16_headfair": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_s16_headfair": "vit_small_patch16_224.augreg_in21k",
    "vit_b16_headfair": "vit_base_patch16_224.augreg_in21k",
    "vit_l16_headfair": "vit_large_patch16_224.augreg_in21k",
}
_DEFAULT = _STOCK["vit_ti16_headfair"]
_OWN_ARGUMENTS = ("headfair", "backbone", "bias_mask", "norm_eps", "joins_mean", "subset")


def _stock_config(stock: str) -> dict[str, Any]:
    config = get_pretrained_cfg(stock).to_dict(remove_source=True)
    return {key: value for key, value in config.items() if key not in ("architecture", "tag", "custom_load")}


default_cfgs = generate_default_cfgs(
    {
        f"{name}.{stock.partition('.')[2]}": _stock_config(stock) | {"hf_hub_id": f"timm/{stock}"}
        for name, stock in _STOCK.items()
    }
    | {f"{WRAPPED_ARCHITECTURE}.untrained": _stock_config(_DEFAULT)}
)


def _build(
    stock: str,
    headfair: dict[str, Any] | None = None,
    backbone: str | None = None,
    bias_mask: bool = True,
    norm_eps: float | None = None,
    joins_mean: bool = False,
    subset: list[int] | None = None,
    **kwargs: Any,
) -> Any:
    layout = None if headfair is None else parse_layout(headfair)
    # A config file chooses this name, so it must not be a path, a repository or one of these models again.
    if backbone is not None and (backbone not in timm.list_models() or backbone.endswith("_headfair")):
        raise UserError(f"The backbone {backbone!r} is not the name of a stock timm model.")
    model = timm.create_model(backbone or stock, **kwargs)
    if layout or subset is None:  # any other classifier comes here only for its subset
        convert(model).set_bias_mask(bias_mask)
        model.match_transformers(norm_eps, joins_mean)
    if layout:
        apply_layout(model, layout)
    if subset is not None:
        add_subset(model, subset)
    return model


def stock_counterpart(model: HeadFairViT) -> Any:
    """An untrained stock model with the shapes that this one had before pruning, and its preprocessing and names."""
    arguments = {name: value for name, value in get_model_args(model).items() if name not in _OWN_ARGUMENTS}
    backbone = get_model_args(model).get("backbone") or _STOCK.get(model.pretrained_cfg["architecture"], _DEFAULT)
    kept = resolve_input_data_config(model) | {"label_names": label_names(model)}
    return timm.create_model(backbone.partition(".")[0], pretrained_cfg_overlay=kept, **arguments)


def _with_neutral_additions(weights: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    if not isinstance(model, HeadFairViT):
        return weights
    neutral = {name: value for name, value in model.state_dict().items() if any(p in name for p in ADDED_WEIGHTS)}
    return neutral | checkpoint_filter_fn(weights, model)


def _create(variant: str, pretrained: bool, **kwargs: Any) -> HeadFairViT:
    config, folder = kwargs.get("pretrained_cfg"), None
    if pretrained and isinstance(config, dict) and config.get("source"):
        on_hub = config["source"] == "hf-hub"
        folder = folders.download(config["hf_hub_id"], kwargs.get("cache_dir")) if on_hub else Path(config["file"])
        folders.verify(folder)
        kwargs["pretrained_cfg"] = config | {"source": "local-dir", "file": str(folder)}
    model = build_model_with_cfg(
        partial(_build, _STOCK.get(variant, _DEFAULT)),
        variant,
        pretrained,
        pretrained_filter_fn=_with_neutral_additions,
        feature_cfg={"out_indices": kwargs.pop("out_indices", 3), "feature_cls": "getter"},
        **kwargs,
    )
    if folder and hasattr(model, "num_classes"):
        read_beside_weights(model, folder)
    return model


@register_model
def vit_ti16_headfair(pretrained: bool = False, **kwargs: Any) -> HeadFairViT:
    return _create("vit_ti16_headfair", pretrained, **kwargs)


@register_model
def vit_s16_headfair(pretrained: bool = False, **kwargs: Any) -> HeadFairViT:
    return _create("vit_s16_headfair", pretrained, **kwargs)


@register_model
def vit_b16_headfair(pretrained: bool = False, **kwargs: Any) -> HeadFairViT:
    return _create("vit_b16_headfair", pretrained, **kwargs)


@register_model
def vit_l16_headfair(pretrained: bool = False, **kwargs: Any) -> HeadFairViT:
    return _create("vit_l16_headfair", pretrained, **kwargs)


@register_model
def vit_custom_headfair(pretrained: bool = False, **kwargs: Any) -> HeadFairViT:
    """What `wrap` saves under: `backbone=` names the stock timm architecture."""
    return _create(WRAPPED_ARCHITECTURE, pretrained, **kwargs)
