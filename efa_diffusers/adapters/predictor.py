"""The attention value predictor, AP."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, silu

_INITIAL_LOGIT = -2.0
_INITIAL_JOINT_LOGIT = -4.0
"""Lower, because here the attribute also takes attention from the image's own tokens."""


class AttentionPredictor(nn.Module):
    """Three convolutions with two SiLUs. All values share the first two; the last, 1×1, has channels for each."""

    def __init__(self, *, channels: int, heads: int, values: int, tokens: int, width: int, joint: bool = False) -> None:
        super().__init__()
        self.trunk = nn.ModuleList([nn.Conv2d(channels, width, 1), nn.Conv2d(width, width, 3)])
        self.weight = nn.Parameter(torch.zeros(values, heads, tokens, width))
        self.bias = nn.Parameter(torch.full((values, heads, tokens), _INITIAL_JOINT_LOGIT if joint else _INITIAL_LOGIT))
        # Under joint attention a prompt has no fixed Vₐ, as its features change with the layer, step and image.
        self.value = nn.Parameter(torch.randn(values, tokens, channels) / 2) if joint else None

    def learned_values(self, values: Tensor) -> Tensor:
        """Vₐ [batch, axes × tokens, channels], of a joint-attention layer."""
        assert self.value is not None
        return self.value[values].flatten(1, 2)

    def forward(self, features: Tensor, values: Tensor) -> Tensor:
        """Logits [batch, heads, positions, axes × tokens] for features [batch, channels, height, width].

        `values` [batch, axes] indexes each row's values, and only their channels are computed.
        """
        for layer in self.trunk:
            weight, bias = (parameter.to(features.dtype) for parameter in layer.parameters())
            features = silu(conv2d(features, weight, bias, padding="same"))
        logits = torch.einsum("bahtc,bcn->bhnat", self.weight[values].float(), features.flatten(2).float())
        return (logits + self.bias[values].transpose(1, 2).unsqueeze(2)).flatten(3)
