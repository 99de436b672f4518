"""A frozen pipeline's denoiser as a function of latents, timesteps and prompts."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..hosts import Inputs, Text, host_of
from ..planning.call import Call
from ..steering.stand_ins import call_with


class _InputsSeenError(Exception):
    """Ends a call whose images are not needed."""


class Denoiser:
    """Its other inputs, such as SDXL's sizes or Flux's positions, are those that the stock pipeline gives it."""

    def __init__(self, pipe: Any, options: Mapping[str, Any]) -> None:
        self.host, self.device = host_of(pipe), pipe._execution_device
        call = Call(pipe, ("a person",), {**options, "generator": torch.Generator()})
        self._encoding = self.host.encoding_options(call)
        inputs = self._first_inputs(call)
        self._row = self.host.take(inputs, self.host.conditional_blocks(call, self.host.batch_size(inputs), 0)[:1])
        self.grid = self.host.grid(self._row)
        second_pass = self.host.two_pass_guidance and call["true_cfg_scale"] > 1 and call["negative_prompt"] is not None
        self.rows_an_image = self.host.batch_size(inputs) + second_pass
        self._texts: dict[str, Text] = {}

    def _first_inputs(self, call: Call) -> Inputs:
        seen = []

        def note(*args: Any, **kwargs: Any) -> None:
            seen.append(self.host.inputs(args, kwargs))
            raise _InputsSeenError

        with self.host.lock, suppress(_InputsSeenError):
            call_with(self.host, call, note, note)
        return seen[0]

    @property
    def latents(self) -> Tensor:
        """One row of noise, in the denoiser's layout."""
        return self._row[self.host.latents_input][0]

    def encode(self, prompts: Iterable[str]) -> None:
        """Ahead of training, so that an offloaded text encoder need not come back."""
        # One at a time, so that an embedding does not depend on its batch, and a resumed run gets the same.
        for prompt in set(prompts) - self._texts.keys():
            self._texts[prompt] = {k: part.cpu() for k, part in self.host.encode(prompt, **self._encoding).items()}

    def __call__(self, latents: Tensor, timesteps: Tensor, prompts: Sequence[str]) -> Tensor:
        """The conditional prediction. `timesteps` are on the denoiser's own scale, one for each row."""
        self.encode(prompts)
        inputs = self.host.take(self._row, [0] * len(prompts), [self._texts[prompt] for prompt in prompts])
        own = {self.host.latents_input: latents.to(self.latents), "timestep": timesteps.to(self.device)}
        return self.host.run({**inputs, **own})[:, : latents.shape[1]].float()  # PixArt adds channels for a variance
