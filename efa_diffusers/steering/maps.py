"""Where EFA attended to the attribute (the paper's Figure 5)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..adapters.config import AdapterConfig
from ..attributes import Choice


@dataclass(frozen=True)
class AttentionMap:
    """One image's attention to the attribute's tokens, averaged over heads, layers and steps."""

    tokens: tuple[str, ...]
    weights: Tensor
    """[tokens, height, width], on the grid of the first steered layer."""

    def overlay(self, image: Image.Image, token: str | None = None) -> Image.Image:
        """The map of all tokens, or of one, drawn over the image. The brightest colour is the map's own maximum."""
        from matplotlib import colormaps

        chosen = [index for index, name in enumerate(self.tokens) if token in (None, name)]
        if not chosen:
            raise ValueError(f'No token "{token}". The tokens are {", ".join(self.tokens)}.')
        heat = self.weights[chosen].sum(0)
        smooth = Image.fromarray((heat / heat.max().clamp(min=1e-12)).numpy()).resize(
            image.size, Image.Resampling.BICUBIC
        )
        colours = Image.fromarray(colormaps["inferno"](np.asarray(smooth).clip(0, 1), bytes=True)).convert("RGB")
        return Image.blend(image.convert("RGB"), colours, 0.6)


class MapRecorder:
    """An observer that keeps a running sum, so neither memory nor compiled code grows with the steps."""

    def __init__(self, config: AdapterConfig, choices: Sequence[Choice]) -> None:
        self._config, self._choices = config, choices
        self._steered = sum(map(bool, choices))
        self._sum: Tensor | None = None
        self._count = torch.zeros(())

    def __call__(self, _layer: str, attention: Tensor) -> None:
        weights = attention[-self._steered :].detach().mean(1).permute(0, 3, 1, 2)
        if self._sum is not None:
            weights = self._sum + torch.nn.functional.adaptive_avg_pool2d(
                weights, (self._sum.shape[2], self._sum.shape[3])
            )
        self._sum, self._count = weights, self._count + 1

    def maps(self, tokenizer: Any) -> list[AttentionMap | None]:
        """One map for each image, or None where it was not steered."""
        if self._sum is None:
            return [None] * len(self._choices)
        means = iter(self._sum.cpu() / self._count)
        return [self._map(next(means), choice, tokenizer) if choice else None for choice in self._choices]

    def _map(self, weights: Tensor, choice: Choice, tokenizer: Any) -> AttentionMap:
        tokens, parts = [], []
        for axis, part in zip(self._config.axes, weights.chunk(len(self._config.axes)), strict=True):
            if axis.name in choice and self._config.layers[0].joint:  # learned tokens stand for no word in particular
                tokens.append(choice[axis.name])
                parts.append(part.sum(0, keepdim=True))
            elif axis.name in choice:
                prompt = self._config.prompts[self._config.values.index((axis.name, choice[axis.name]))]
                ids = tokenizer(prompt, truncation=True).input_ids
                tokens += [tokenizer.decode([token]) for token in ids]
                parts.append(part[: len(ids)])
        return AttentionMap(tuple(tokens), torch.cat(parts))
