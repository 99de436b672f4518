"""Which of the backbone's weights train: none, a LoRA, or all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from ..model.last_layer import classifier_layers
from ..model.vit import ADDED_WEIGHTS, HeadFairViT
from .run import Run

LORA_RANK = 8
# Of the classifier's own size, which ranges over orders of magnitude with its penalty.
_RELATIVE_CLASSIFIER_RATE = 0.005


@contextmanager
def tuned_weights(model: HeadFairViT, run: Run) -> Iterator[list[dict[str, Any]]]:
    """Yield optimiser groups for the classifier and the backbone. A LoRA is merged on exit, so the model can be cut."""
    settings = run.settings
    classifier = [parameter for layer in classifier_layers(model) for parameter in layer.parameters()]
    rate = _RELATIVE_CLASSIFIER_RATE * model.head.weight.detach().square().mean().sqrt().item()
    groups = [{"params": classifier, "lr": settings.weight_rate if settings.method == "paper" else rate}]
    if settings.tuned == "gates":
        yield groups
        return
    lora = _add_lora(model, run) if settings.tuned == "lora" else None
    backbone = [
        parameter
        for name, parameter in model.named_parameters()
        if not name.startswith("head")
        and not any(part in name for part in (*ADDED_WEIGHTS, "mlp.norm."))
        and (lora is None or "lora_" in name or parameter.ndim == 1)
    ]
    yield [*groups, {"params": backbone, "lr": settings.weight_rate, "weight_decay": 0.01}]
    if lora is not None:
        lora.merge_and_unload()


def _add_lora(model: nn.Module, run: Run) -> Any:
    from peft import LoraConfig, get_peft_model  # seconds to import, and only this needs it

    run.loop.seed_next_stage()
    targets = r"blocks\.\d+\.(attn\.(qkv|proj)|mlp\.fc\w+)"
    return get_peft_model(model, LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=targets))
