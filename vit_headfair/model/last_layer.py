"""Any classifier's last linear layer: its inputs, and how it is replaced or changed for a few classes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from timm.models._input import update_model_args
from torch import Tensor, nn

from efa_diffusers._shared.errors import UserError


def classifier_layers(model: Any) -> list[Any]:
    """One linear layer or 1 × 1 convolution, or the two whose outputs a distilled model averages."""
    heads = model.get_classifier()
    layers = []
    for head in heads if isinstance(heads, tuple) else [heads]:
        layers += [layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1:]
    return layers


@contextmanager
def _inputs_of(layers: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])))
        yield seen


def features_and_outputs(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """What the last layer reads, as `[B, features]`, and the model's outputs."""
    layers = classifier_layers(model)
    with _inputs_of(layers) as seen:
        outputs = model(images)
    if not layers:  # a backbone
        return outputs, outputs
    if isinstance(layers[0], nn.Conv2d):
        seen = [each.movedim(1, -1) for each in seen]
    return torch.stack([each.reshape(len(images), -1, each.shape[-1]).mean(1) for each in seen]).mean(0), outputs


def set_classifier(model: Any, weight: Tensor, bias: Tensor) -> None:
    """Give the last layer these weights, whatever its number of outputs was."""
    for layer in classifier_layers(model):
        shaped = weight.reshape(len(weight), *layer.weight.shape[1:])
        layer.weight, layer.bias = (nn.Parameter(each.detach().to(layer.weight, copy=True)) for each in (shaped, bias))
        setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(weight))
    model.num_classes = len(weight)


def get_classifier(model: nn.Module) -> tuple[Tensor, Tensor]:
    layers = classifier_layers(model)
    return torch.stack([each.weight.flatten(1) for each in layers]).mean(0), torch.stack(
        [each.bias for each in layers]
    ).mean(0)


@torch.no_grad()
def require_linear_ending(model: nn.Module, images: Tensor) -> None:
    """Raise unless refitting the last layer on its inputs is all that it takes to change the outputs."""
    layers = classifier_layers(model)
    if layers and all(layer.bias is not None and layer.weight[0, 0].numel() == 1 for layer in layers):
        features, outputs = features_and_outputs(model, images)
        expected = F.linear(features, *get_classifier(model))
        if len(layers) > 1 or isinstance(layers[0], SubsetClassifier) or torch.allclose(outputs, expected, 1e-2, 1e-2):
            return
    raise UserError("This model does not end in a linear layer with a bias, so its classifier cannot be refitted.")


class SubsetClassifier(nn.Linear):
    """A classifier in which a second, small one decides among a few of the classes.

    The largest logit among those classes stays what it was, so no image enters or leaves them, and no other class's
    logit changes. No single linear layer can promise that without images of the other classes.
    """

    subset: list[int]
    subset_weight: Tensor
    subset_bias: Tensor

    def forward(self, features: Tensor) -> Tensor:
        logits, own = super().forward(features), F.linear(features, self.subset_weight, self.subset_bias)
        own = own - own.amax(-1, keepdim=True) + logits[..., self.subset].amax(-1, keepdim=True)
        subset = torch.tensor(self.subset, device=logits.device)
        return logits.scatter(-1, subset.expand(own.shape), own.to(logits.dtype))


def subset_of(model: nn.Module) -> list[int] | None:
    return next((layer.subset for layer in model.modules() if isinstance(layer, SubsetClassifier)), None)


def add_subset(model: nn.Module, outputs: Sequence[int]) -> SubsetClassifier:
    """The new classifier starts as the old one's rows for these outputs."""
    layer, *others = classifier_layers(model)
    if others or not isinstance(layer, nn.Linear):
        raise UserError("Some classes can be fixed apart from the rest only in a model with one linear classifier.")
    if sorted(set(outputs) & set(range(layer.out_features))) != list(outputs):
        raise UserError(f"The subset {list(outputs)[:20]} is not a list of the model's outputs in order.")
    if subset_of(model) is None:
        layer.__class__ = SubsetClassifier
        assert isinstance(layer, SubsetClassifier)
        layer.subset = list(outputs)
        layer.subset_weight = nn.Parameter(layer.weight.detach()[layer.subset])
        layer.subset_bias = nn.Parameter(layer.bias.detach()[layer.subset])
        update_model_args(model, subset=layer.subset)
    elif subset_of(model) != list(outputs):
        raise UserError("This model was already fixed for other classes. Train the original on all of them together.")
    assert isinstance(layer, SubsetClassifier)
    return layer


def drop_subset(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, SubsetClassifier):
            del layer.subset, layer.subset_weight, layer.subset_bias
            layer.__class__ = nn.Linear  # type: ignore[assignment]
    getattr(model, "_model_args", {}).pop("subset", None)
