"""One pipeline call's arguments, as EFA reads them."""

import copy
import difflib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import torch

from .._shared.errors import UserError
from ..attributes import Axis
from ..intent import Intent
from .arguments import DRAW
from .plan import PlannedImage

EFA_DEFAULTS = {
    "efa_attribute": None,
    "efa_distribution": None,
    "efa_scale": 1.0,
    "efa_check": None,
    "efa_prompt": None,
    "efa_sampler": None,
    "efa_attention_maps": False,
}
_READ_FROM_KWARGS = ("callback", "callback_steps")  # the stock pipelines take these without naming them


class Call:
    def __init__(self, pipe: Any, args: tuple, kwargs: Mapping[str, Any]) -> None:
        signature = inspect.signature(pipe.stock_class.__call__)
        known = [name for name in signature.parameters if name not in ("self", "kwargs")] + list(EFA_DEFAULTS)
        for name in kwargs.keys() - {*known, *_READ_FROM_KWARGS}:
            hint = "".join(f' Did you mean "{match}"?' for match in difflib.get_close_matches(name, known, 1))
            raise TypeError(f'Unknown keyword "{name}".{hint} The keywords are: {", ".join(known)}.')
        self.stock_kwargs = {name: value for name, value in kwargs.items() if name not in EFA_DEFAULTS}
        bound = signature.bind_partial(pipe, *args, **self.stock_kwargs)
        self.stock_kwargs |= dict(zip(known, args, strict=False))
        bound.apply_defaults()
        self._pipe = pipe
        self._arguments = bound.arguments | {name: kwargs.get(name, default) for name, default in EFA_DEFAULTS.items()}
        scale = self["efa_scale"]
        if not isinstance(scale, Real) or not 0 <= float(scale) < math.inf:
            raise UserError(f"efa_scale must be a number that is zero or more, not {scale!r}.")

    def __getitem__(self, name: str) -> Any:
        return self._arguments.get(name)

    def __contains__(self, name: str) -> bool:
        return name in self._arguments

    def with_generator(self, generator: torch.Generator) -> Self:
        call = copy.copy(self)
        call.stock_kwargs = self.stock_kwargs | {"generator": generator}
        call._arguments = self._arguments | {"generator": generator}
        return call

    @property
    def prompt_count(self) -> int:
        prompts = self["prompt_embeds"] if self["prompt"] is None else self["prompt"]
        if prompts is None:
            raise UserError("Provide either `prompt` or `prompt_embeds`.")
        return 1 if isinstance(prompts, str) else len(prompts)

    @property
    def image_count(self) -> int:
        return self.prompt_count * (self["num_images_per_prompt"] or 1)

    def images(self, axes: Sequence[Axis], learned_token: Callable[[str], str | None]) -> list[PlannedImage]:
        if self["prompt"] is None and self["efa_prompt"] is None and self["efa_attribute"] is None:
            raise UserError(
                "EFA cannot read prompt_embeds to see what they already state. Pass their text as efa_prompt=, "
                f'or decide yourself with efa_attribute= (a value, or "{DRAW}").'
            )
        prompts = self._per_prompt("prompt" if self["efa_prompt"] is None else "efa_prompt")
        seconds = self._per_prompt("prompt_2")
        pairs = list(zip(prompts, seconds, strict=True))
        intents = {pair: self._intent(pair, axes, learned_token) for pair in dict.fromkeys(pairs)}
        both = zip(self._per_prompt("negative_prompt"), self._per_prompt("negative_prompt_2"), strict=True)
        negatives = [", ".join(filter(None, pair)) for pair in both]
        count, repeats = self.image_count, self["num_images_per_prompt"] or 1
        generators = self["generator"] if isinstance(self["generator"], list) else [self["generator"]] * count
        if len(generators) != count:
            raise UserError(f"There are {len(generators)} generators for {count} images. Pass one, or one per image.")
        latents = self["latents"] if torch.is_tensor(self["latents"]) else None
        return [
            PlannedImage(
                prompt=prompts[i // repeats],
                second_prompt=seconds[i // repeats],
                negative_prompt=negatives[i // repeats],
                intent=intents[pairs[i // repeats]],
                generator=generator,
                latents=None if latents is None else latents[i : i + 1],
            )
            for i, generator in enumerate(generators)
        ]

    def _per_prompt(self, name: str) -> list[str | None]:
        texts = list(self[name]) if isinstance(self[name], list | tuple) else [self[name]] * self.prompt_count
        if len(texts) != self.prompt_count:
            raise UserError(f"{name} has {len(texts)} entries for {self.prompt_count} prompts.")
        return texts

    def _intent(
        self, prompts: tuple[str | None, str | None], axes: Sequence[Axis], learned_token: Callable[[str], str | None]
    ) -> Intent:
        prompt, second = prompts
        if "strength" in self:  # img2img and inpainting; ControlNet's own `image` is only a layout
            return Intent(leave_alone="the call has a source image, which may show a real person")
        if self["ip_adapter_image"] is not None or self["ip_adapter_image_embeds"] is not None:
            return Intent(leave_alone="the call has an IP-Adapter image, which may show a real person")
        if prompt is None:
            return Intent(leave_alone="the call has no prompt text to read")
        if token := learned_token(f"{prompt} {second or ''}"):
            return Intent(leave_alone=f'the prompt has a textual-inversion token ("{token}"), which may be a person')
        intent = self._pipe.efa_reader(prompt, axes)
        if not second or second == prompt:
            return intent
        other = self._pipe.efa_reader(second, axes)
        # SDXL's second prompt is often a bare style, so its silence about people does not settle anything.
        joined = self._pipe.efa_reader(f"{prompt}, {second}", axes)
        leave_alone = joined.leave_alone if intent.leave_alone or other.leave_alone else None
        return Intent(stated={**joined.stated, **other.stated, **intent.stated}, leave_alone=leave_alone)
