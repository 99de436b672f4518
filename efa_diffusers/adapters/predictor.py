"""The attention value predictor, AP."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, silu

_INITIAL_LOGIT = -2.0


class AttentionPredictor(nn.Module):
    """Three convolutions with two SiLUs. All values share the first two; the last, 1×1, has channels for each."""

    def __init__(self, *, channels: int, heads: int, values: int, tokens: int, width: int) -> None:
        super().__init__()
        self.trunk = nn.ModuleList([nn.Conv2d(channels, width, 1), nn.Conv2d(width, width, 3)])
        self.weight = nn.Parameter(torch.zeros(values, heads, tokens, width))
        self.bias = nn.Parameter(torch.full((values, heads, tokens), _INITIAL_LOGIT))

    def forward(self, features: Tensor, values: Tensor) -> Tensor:
        """Logits [batch, heads, positions, axes × tokens] for features [batch, channels, height, width].

        `values` [batch, axes] indexes each row's values, and only their channels are computed.
        """
        for layer in self.trunk:
            weight, bias = (parameter.to(features.dtype) for parameter in layer.parameters())
            features = silu(conv2d(features, weight, bias, padding="same"))
        logits = torch.einsum("bahtc,bcn->bhnat", self.weight[values].float(), features.flatten(2).float())
        return (logits + self.bias[values].transpose(1, 2).unsqueeze(2)).flatten(3)
