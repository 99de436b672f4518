"""Loads a transformers image classifier. A ViT, DeiT or DINOv2 becomes the timm ViT that gives the same logits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tensors import read_tensors, whole_weights

from .last_layer import add_subset, subset_of
from .metadata import CONFIG, WEIGHTS, amend
from .processors import ImageProcessor
from .vit import WRAPPED_ARCHITECTURE
from .weight_names import to_timm_names

SUBSET_TYPE = "headfair_subset"
"""Stands for the model's type in a config that stock transformers would load as the unfixed model."""
_VITS = ("vit", "deit", "dinov2", "dinov2_with_registers")
_KINDS = {"multi_label_classification": "multi-label", "single_label_classification": "single-label"}
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}


class TransformersClassifier(nn.Module):
    """Any other transformers classifier, with the few attributes of a timm model that this package uses."""

    image_processor: ImageProcessor

    def __init__(self, inner: Any, data_config: dict[str, Any]) -> None:
        super().__init__()
        self.inner, self.num_classes, self.pretrained_cfg = inner, inner.config.num_labels, data_config

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(pixel_values=x).logits

    def get_classifier(self) -> Any:
        if hasattr(self.inner, "timm_model"):
            return self.inner.timm_model.get_classifier()
        return tuple(layer for name, layer in self.inner.named_children() if "classifier" in name)

    def write(self, folder: Path, names: list[str] | None) -> None:
        config = self.inner.config
        config.num_labels = self.num_classes
        if names:
            config.id2label, config.label2id = dict(enumerate(names)), {name: i for i, name in enumerate(names)}
        with quiet_transformers():
            self.inner.save_pretrained(folder)
            self.image_processor.built.save_pretrained(folder)
        if subset := subset_of(self):
            saved = json.loads((folder / CONFIG).read_bytes())
            saved |= {"model_type": SUBSET_TYPE, SUBSET_TYPE: {"model_type": saved["model_type"], "outputs": subset}}
            (folder / CONFIG).write_text(json.dumps(saved), encoding="utf-8")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its loading reports and bars would repeat what is checked here."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def load_transformers(folder: Path, saved: dict[str, Any]) -> nn.Module:
    """`saved` is the folder's config."""
    from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

    local = {"local_files_only": True, "trust_remote_code": False}
    subset = saved.pop(SUBSET_TYPE, {})
    with quiet_transformers():
        try:
            with whole_weights(folder):
                options = (
                    {"config": AutoConfig.for_model(**saved | {"model_type": subset["model_type"]})} if subset else {}
                )
                inner, loading = AutoModelForImageClassification.from_pretrained(
                    folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **local, **options
                )
        except (OSError, ValueError, RuntimeError, KeyError, TypeError) as error:
            raise UserError(f"transformers cannot load {folder}: {' '.join(str(error).split())[:400]}") from error
        try:
            processor = AutoImageProcessor.from_pretrained(folder, **local)
        except (OSError, ValueError) as error:
            raise UserError(
                f"{folder} does not say how its images are prepared. Save the image processor that it was trained "
                "with there: AutoImageProcessor.from_pretrained(BASE_MODEL).save_pretrained(FOLDER)."
            ) from error
    if missing := [name for name in loading["missing_keys"] if "classifier" not in name and "mask_token" not in name]:
        raise UserError(f"The weights in {folder} do not belong to its {CONFIG}: {min(missing)} is absent.")
    return from_transformers(
        inner,
        processor,
        folder,
        subset.get("outputs"),
        is_backbone=any("classifier" in name for name in loading["missing_keys"]),
    )


def from_transformers(
    inner: Any, processor: Any, folder: Path, subset: list[int] | None, *, is_backbone: bool
) -> nn.Module:
    channels = getattr(inner.config, "num_channels", 3)
    own = ImageProcessor.of(processor, channels)
    names = [inner.config.id2label[index] for index in range(inner.config.num_labels)]
    data_config = own.timm_config(channels) | {"label_names": names, "architecture": inner.config.model_type}
    model: Any = _as_timm_vit(inner.eval(), data_config) or TransformersClassifier(inner, data_config).eval()
    if subset:
        layer = add_subset(model, subset)
        weights = {name.rpartition(".")[2]: value for name, value in read_tensors(folder / WEIGHTS).items()}
        layer.load_state_dict({name: weights[name] for name in ("subset_weight", "subset_bias")}, strict=False)
    if is_backbone:  # its classifier is random, and training will replace it
        model.num_classes = 0
        if not isinstance(model, TransformersClassifier):
            model.reset_classifier(0)
    kind = _KINDS.get(inner.config.problem_type) if model.num_classes > 1 else None
    amend(model, image_processor=own, kind=kind)
    return model


@torch.no_grad()
def _as_timm_vit(inner: Any, data_config: dict[str, Any]) -> nn.Module | None:
    """None unless the result gives the same logits."""
    config, (channels, *size) = inner.config, data_config["input_size"]
    if config.model_type not in _VITS or getattr(config, "use_swiglu_ffn", False):
        return None
    images = torch.randn(1, channels, *size, generator=torch.Generator().manual_seed(0))
    try:
        expected = inner(pixel_values=images).logits
    except ValueError as error:
        raise UserError(f"The model does not take the images that its processor makes: {error}") from error
    weights = to_timm_names(inner, size)
    is_dinov2, is_distilled = config.model_type.startswith("dinov2"), "head_dist.weight" in weights
    try:
        model = timm.create_model(
            WRAPPED_ARCHITECTURE,
            backbone="deit_base_distilled_patch16_224" if is_distilled else "vit_base_patch16_224",
            pretrained_cfg_overlay=data_config
            | {"architecture": WRAPPED_ARCHITECTURE}
            | ({"classifier": ("head", "head_dist")} if is_distilled else {}),
            num_classes=config.num_labels,
            in_chans=channels,
            img_size=tuple(size),
            patch_size=config.patch_size,
            embed_dim=config.hidden_size,
            depth=config.num_hidden_layers,
            num_heads=config.num_attention_heads,
            mlp_ratio=(len(weights["blocks.0.mlp.fc1.weight"]) + 0.5) / config.hidden_size,  # timm rounds down
            qkv_bias=config.qkv_bias,
            act_layer=_ACTIVATIONS.get(config.hidden_act, config.hidden_act),
            reg_tokens=weights["reg_token"].shape[1] if "reg_token" in weights else 0,
            init_values=1.0 if is_dinov2 else None,
            norm_eps=config.layer_norm_eps,
            joins_mean=is_dinov2,
            bias_mask=False,
        )
        model.load_state_dict(model.state_dict() | weights)
    except KeyError, RuntimeError:
        return None
    return model if torch.allclose(model.eval()(images), expected, 1e-3, 1e-3) else None
