"""Everything that the processors need for one batch, as tensors, so that compiled code sees no change of values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._shared.errors import UserError
from .adapter import AdapterConfig
from .attributes import Choice

Observer = Callable[[str, Tensor], None]
"""Gets a layer's name and its attention to the attribute tokens: [steered rows, heads, height, width, tokens]."""


@dataclass(frozen=True, kw_only=True)
class Steering:
    image_count: int
    images: Tensor
    """[steered]: which images are steered."""
    values: Tensor
    """[steered, axes]: indices into the adapter's values."""
    embeddings: Tensor
    """[steered, axes × tokens, text channels]: the values' prompts, one after the other."""
    token_bias: Tensor
    """[steered, axes × tokens]: the log of the scale, and −∞ on padding and on axes that were not drawn."""
    copies: int | None = 1
    """A UNet batch is blocks of `image_count` rows. This many blocks at its end are steered; None is all."""
    observer: Observer | None = None

    def rows(self, batch_size: int) -> Tensor:
        blocks, extra = divmod(batch_size, self.image_count)
        first = 0 if self.copies is None else blocks - self.copies
        if extra or first < 0:
            raise UserError(f"EFA planned {self.image_count} images, but the UNet got a batch of {batch_size}.")
        return torch.cat([self.images + block * self.image_count for block in range(first, blocks)])


@torch.no_grad()
def encode_values(pipe: Any, config: AdapterConfig, choices: Sequence[Choice], **options: Any) -> dict[int, Tensor]:
    """The embedding [tokens, text channels] of each value in `choices`, by its index."""
    indices = sorted({config.values.index(pair) for choice in choices for pair in choice.items()})
    embeddings = pipe.encode_prompt(
        prompt=[config.prompts[index] for index in indices],
        device=pipe._execution_device,
        num_images_per_prompt=1,
        do_classifier_free_guidance=False,
        **options,
    )[0]
    return dict(zip(indices, embeddings[:, : max(config.token_counts)], strict=True))


def build_steering(
    config: AdapterConfig,
    choices: Sequence[Choice],
    encoded: Mapping[int, Tensor],
    *,
    scale: float = 1.0,
    copies: int | None = 1,
    observer: Observer | None = None,
) -> Steering:
    """Steering for a batch with one choice per image. At least one choice must hold a value."""
    index_of = {pair: index for index, pair in enumerate(config.values)}
    images = [image for image, choice in enumerate(choices) if choice]
    # An axis that was not drawn borrows another value's tokens and masks them all.
    filler, example = next(iter(encoded.items()))
    slots = [[index_of.get((axis.name, choices[image].get(axis.name, ""))) for axis in config.axes] for image in images]
    values = [[filler if index is None else index for index in row] for row in slots]
    lengths = torch.tensor([[0 if index is None else config.token_counts[index] for index in row] for row in slots])
    token_bias = torch.where(torch.arange(len(example)) < lengths[..., None], math.log(scale), -math.inf)
    return Steering(
        image_count=len(choices),
        images=torch.tensor(images, device=example.device),
        values=torch.tensor(values, device=example.device),
        embeddings=torch.stack([torch.cat([encoded[index] for index in row]) for row in values]),
        token_bias=token_bias.flatten(1).to(example.device),
        copies=None if config.steers == "both" else copies,
        observer=observer,
    )
