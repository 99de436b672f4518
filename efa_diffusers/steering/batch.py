"""Everything that the processors need for one batch, as tensors, so that compiled code sees no change of values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._shared.errors import UserError
from .._shared.occupations import with_article
from ..adapters.config import AdapterConfig
from ..attributes import Choice, describe
from ..hosts import host_of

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
    """A denoiser's batch is blocks of `image_count` rows. This many blocks at its end are steered; None is all."""
    first_timestep: float | None = None
    """Timesteps above it are not steered."""
    observer: Observer | None = None

    def rows(self, batch_size: int) -> Tensor:
        blocks, extra = divmod(batch_size, self.image_count)
        first = 0 if self.copies is None else blocks - self.copies
        if extra or first < 0:
            raise UserError(f"EFA planned {self.image_count} images, but the denoiser got a batch of {batch_size}.")
        return torch.cat([self.images + block * self.image_count for block in range(first, blocks)])


class ChoiceEncoder:
    """Embeds choices as [axes × tokens, text channels], each of them once."""

    def __init__(self, pipe: Any, config: AdapterConfig, **options: Any) -> None:
        self._host, self.config, self._options = host_of(pipe), config, options
        self._prompts: dict[str, Tensor] = {}

    def _encode(self, prompt: str) -> Tensor:
        """The prompt's own tokens. One prompt at a time, so that an embedding never depends on its batch."""
        if prompt not in self._prompts:
            self._prompts[prompt] = self._host.own_tokens(prompt, **self._options)
        return self._prompts[prompt]

    def __call__(self, choice: Choice) -> Tensor:
        if all(layer.joint for layer in self.config.layers):  # their values are learned
            tokens = len(self.config.axes) * max(self.config.token_counts)
            return torch.zeros(tokens, 0, device=self._host.pipe._execution_device)
        # The end token sums a prompt up. Three separate summaries would each get a third of the attention, so every
        # value ends with the summary of the whole choice, such as "an old black female person".
        summary = self._encode(with_article(describe("person", choice, self.config.axes)))[-1]
        slots = summary.new_zeros(len(self.config.axes), max(self.config.token_counts), len(summary))
        for slot, axis in zip(slots, self.config.axes, strict=True):
            if axis.name in choice:
                own = self._encode(self.config.prompts[self.config.values.index((axis.name, choice[axis.name]))])
                slot[: len(own)] = torch.cat([own[:-1], summary[None]])
        return slots.flatten(0, 1)


def build_steering(
    encoder: ChoiceEncoder,
    choices: Sequence[Choice],
    *,
    scale: float = 1.0,
    copies: int | None = 1,
    first_timestep: float | None = None,
    observer: Observer | None = None,
) -> Steering:
    """Steering for a batch with one choice per image. At least one choice must hold a value."""
    config, images = encoder.config, [image for image, choice in enumerate(choices) if choice]
    embeddings = torch.stack([encoder(choices[image]) for image in images])
    index_of = {pair: index for index, pair in enumerate(config.values)}
    # An axis that was not drawn gets index -1, which has no tokens.
    values = torch.tensor(
        [[index_of.get((a.name, choices[image].get(a.name, "")), -1) for a in config.axes] for image in images]
    )
    lengths = torch.tensor([*config.token_counts, 0])[values]
    token_bias = torch.where(torch.arange(max(config.token_counts)) < lengths[..., None], math.log(scale), -math.inf)
    return Steering(
        image_count=len(choices),
        images=torch.tensor(images, device=embeddings.device),
        values=values.to(embeddings.device),
        embeddings=embeddings,
        token_bias=token_bias.flatten(1).to(embeddings.device),
        copies=None if config.steers == "both" else copies,
        first_timestep=first_timestep,
        observer=observer,
    )
