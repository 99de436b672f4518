"""Turns a timm ViT into a HeadFair one."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, PatchEmbed
from timm.models import get_model_args
from timm.models._input import update_model_args
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError

from .blocks import HeadFairBlock
from .layout import record_layout
from .regions import RegionPredictor, given_or_predicted

WRAPPED_ARCHITECTURE = "vit_custom_headfair"
ADDED_WEIGHTS = ("region_predictor.", "region_bias.", "attn.norm.")
"""Parts of the names of all the weights that a stock ViT lacks."""


class HeadFairViT(VisionTransformer):
    """Made by `wrap` or `timm.create_model`. `region` is always a `[B, H, W]` mask in pixels, and always optional."""

    bias_mask = True
    joins_mean = False

    def set_bias_mask(self, enable: bool) -> None:
        """Without it, the biases are zero and frozen, and the model spends nothing on regions."""
        self.bias_mask = enable
        for block in self.blocks:
            block.region_bias.requires_grad_(enable)
            if not enable:
                block.region_bias.reset_parameters()
        self.region_predictor.requires_grad_(enable)
        if not enable or "bias_mask" in get_model_args(self):
            update_model_args(self, bias_mask=enable)

    def match_transformers(self, norm_eps: float | None, joins_mean: bool) -> None:
        """What timm has no argument for: the norms' epsilon, and DINOv2's classifier on class token and patch mean."""
        for module in self.modules():
            if norm_eps is not None and isinstance(module, nn.LayerNorm):
                module.eps = norm_eps
        if joins_mean:
            self.joins_mean, self.head_hidden_size = True, 2 * self.embed_dim
            self.reset_classifier(self.num_classes)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        if self.joins_mean and num_classes:
            self.head = nn.Linear(self.head_hidden_size, num_classes).to(self.cls_token)

    def pool(self, x: Tensor, pool_type: str | None = None) -> Tensor:
        if self.joins_mean:
            return torch.cat([x[:, 0], x[:, self.num_prefix_tokens :].mean(1)], 1)
        return super().pool(x, pool_type)

    def patch_region(self, x: Tensor, region: Tensor | None = None) -> Tensor:
        """`[B, rows, columns]`: how much of each patch lies in the region."""
        embed = self.patch_embed
        predicted = self.region_predictor(x, embed.dynamic_feat_size((x.shape[2], x.shape[3]))).sigmoid()
        return given_or_predicted(region, predicted, x, list(embed.patch_size), embed.dynamic_img_pad)

    def token_region(self, x: Tensor, region: Tensor | None = None) -> Tensor:
        """`[B, N]`. Class and register tokens lie outside the region."""
        return F.pad(self.patch_region(x, region).flatten(1), (self.num_prefix_tokens, 0))

    def forward_features(self, x: Tensor, region: Tensor | None = None) -> Tensor:
        if not self.bias_mask:
            return self.norm(self.blocks(self.norm_pre(self.patch_drop(self._pos_embed(self.patch_embed(x))))))
        shares = self.token_region(x, region)
        x = self._pos_embed(self.patch_embed(x))
        if self.training:  # each share rides with its token through patch dropout
            kept = self.patch_drop(torch.cat([x, shares[:, :, None].to(x.dtype)], 2))
            x, shares = kept[:, :, :-1], kept[:, :, -1]
        x, shares = self.norm_pre(x), shares[:, None, None]
        for block in self.blocks:
            x = block(x, shares)
        return self.norm(x)

    def forward(self, x: Tensor, region: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(x, region))

    def forward_intermediates(self, x: Tensor, *args: Any, region: Tensor | None = None, **kwargs: Any) -> Any:
        if kwargs.pop("attn_mask", None) is not None:
            raise UserError("A HeadFair model builds its own attention masks. Pass region= instead of attn_mask=.")
        return super().forward_intermediates(x, *args, attn_mask=self.token_region(x, region)[:, None, None], **kwargs)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        super().set_grad_checkpointing(enable)
        for block in self.blocks:
            block.grad_checkpointing = enable


class HeadFairDistilledViT(HeadFairViT, VisionTransformerDistilled):
    """DeiT with a distillation token."""


_COUNTERPARTS = {VisionTransformer: HeadFairViT, VisionTransformerDistilled: HeadFairDistilledViT}


def why_not_wrappable(model: nn.Module) -> str | None:
    if isinstance(model, HeadFairViT):
        return None
    vit: Any = model
    if hasattr(vit, "inner"):
        return f"it is a {type(vit.inner).__name__}, not a plain ViT, DeiT or DINOv2"
    if type(vit) not in _COUNTERPARTS:
        return f"it is a {type(vit).__name__}, not timm's VisionTransformer (ViT, DeiT, CLIP, SigLIP, DINOv2)"
    if type(vit.patch_embed) is not PatchEmbed:
        return f"its stem is a {type(vit.patch_embed).__name__}, not a plain patch embedding"
    for block in vit.blocks:
        if type(block) is not Block or type(block.attn) is not Attention:
            return "its blocks are not timm's plain attention blocks"
        if not isinstance(block.attn.norm, nn.Identity) or block.attn.gate is not None:
            return "it normalises or gates across heads, so one cannot be removed alone"
        if not all(isinstance(layer, nn.Linear) for layer in (block.attn.qkv, block.attn.proj)):
            return "its attention layers are wrapped or quantised (merge a LoRA first)"
    return None


def convert(model: VisionTransformer) -> HeadFairViT:
    """Convert a stock ViT in place."""
    if reason := why_not_wrappable(model):
        raise UserError(f"HeadFair cannot change this model: {reason}.")
    model.__class__ = _COUNTERPARTS[type(model)]
    for block in model.blocks:
        HeadFairBlock.convert(block)
    model.region_predictor = RegionPredictor(model.in_chans, like=model.patch_embed.proj.weight)
    model.set_grad_checkpointing(model.grad_checkpointing)
    record_layout(model)
    return model.train(model.training)


def name_as_custom(model: Any) -> None:
    """Have a stock model saved under this package's architecture, with its own as the backbone."""
    if (config := getattr(model, "pretrained_cfg", None)) and not config["architecture"].endswith("_headfair"):
        update_model_args(model, **get_model_args(model), backbone=config["architecture"])
        config["architecture"] = WRAPPED_ARCHITECTURE


def wrap(model: nn.Module) -> HeadFairViT:
    """A HeadFair copy of a timm ViT. Its gates and biases are neutral, so it gives the same outputs until trained."""
    wrapped: Any = copy.deepcopy(model)
    if not isinstance(wrapped, HeadFairViT):
        name_as_custom(convert(wrapped))
    if isinstance(wrapped.head, nn.Linear):  # people often assign a new head, which leaves this count behind
        wrapped.num_classes = wrapped.head.out_features
    return wrapped
