"""One pipeline call's arguments, as EFA reads them."""

import copy
import difflib
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import torch

from .._shared.errors import UserError
from ..attributes import Axis
from ..intent import NOBODY, Intent
from .arguments import DRAW
from .carrying import Source, sources_in
from .wishes import PlannedImage

EFA_DEFAULTS = {
    "efa_attribute": None,
    "efa_distribution": None,
    "efa_scale": 1.0,
    "efa_check": None,
    "efa_prompt": None,
    "efa_sampler": None,
    "efa_attention_maps": False,
}


class Call:
    def __init__(self, pipe: Any, args: tuple, kwargs: Mapping[str, Any]) -> None:
        signature = inspect.signature(pipe.stock_class.__call__)
        known = [name for name in signature.parameters if name not in ("self", "kwargs")] + list(EFA_DEFAULTS)
        for name in kwargs.keys() - set(known):
            hint = "".join(f' Did you mean "{match}"?' for match in difflib.get_close_matches(name, known, 1))
            raise TypeError(f'Unknown keyword "{name}".{hint} The keywords are: {", ".join(known)}.')
        stock = {name: value for name, value in kwargs.items() if name not in EFA_DEFAULTS}
        signature.bind_partial(pipe, *args, **stock)  # refuses an argument that is given twice
        stock |= dict(zip(known, args, strict=False))
        defaults = {name: value for name, value in getattr(pipe, "efa_defaults", {}).items() if name in known}
        self.stock_kwargs = stock | {name: value for name, value in defaults.items() if stock.get(name) is None}
        bound = signature.bind_partial(pipe, **self.stock_kwargs)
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
        texts = list(zip(prompts, *map(self._per_prompt, ("prompt_2", "prompt_3")), strict=True))
        intents = {each: self._intent(each, axes, learned_token) for each in dict.fromkeys(texts)}
        negative = zip(*(self._per_prompt(f"negative_prompt{number}") for number in ("", "_2", "_3")), strict=True)
        negatives = [", ".join(filter(None, each)) for each in negative]
        count, repeats = self.image_count, self["num_images_per_prompt"] or 1
        generators = self["generator"] if isinstance(self["generator"], list) else [self["generator"]] * count
        if len(generators) != count:
            raise UserError(f"There are {len(generators)} generators for {count} images. Pass one, or one per image.")
        latents = self["latents"] if torch.is_tensor(self["latents"]) else None
        # ControlNet's own `image` is only a layout. diffusers repeats a list of sources in turn.
        edits = "strength" in self or ("Flux2" in self._pipe.stock_class.__name__ and self["image"] is not None)
        sources = (sources_in(self["image"]) or [None]) if edits else None
        images = [
            PlannedImage(
                prompt=prompts[i // repeats],
                other_prompts=texts[i // repeats][1:],
                negative_prompt=negatives[i // repeats],
                intent=intents[texts[i // repeats]],
                generator=generator,
                latents=None if latents is None else latents[i : i + 1],
            )
            for i, generator in enumerate(generators)
        ]
        return list(map(_starting_from, images, itertools.cycle(sources))) if sources else images

    def _per_prompt(self, name: str) -> list[str | None]:
        texts = list(self[name]) if isinstance(self[name], list | tuple) else [self[name]] * self.prompt_count
        if len(texts) != self.prompt_count:
            raise UserError(f"{name} has {len(texts)} entries for {self.prompt_count} prompts.")
        return texts

    def _intent(
        self, prompts: tuple[str | None, ...], axes: Sequence[Axis], learned_token: Callable[[str], str | None]
    ) -> Intent:
        prompt, others = prompts[0], dict.fromkeys(each for each in prompts[1:] if each and each != prompts[0])
        second = ", ".join(others)
        if self["ip_adapter_image"] is not None or self["ip_adapter_image_embeds"] is not None:
            return Intent(leave_alone="the call has an IP-Adapter image, which may show a real person")
        if prompt is None:
            return Intent(leave_alone="the call has no prompt text to read")
        if token := learned_token(f"{prompt} {second}"):
            return Intent(leave_alone=f'the prompt has a textual-inversion token ("{token}"), which may be a person')
        intent = self._pipe.efa_reader(prompt, axes)
        if not second:
            return intent
        other = self._pipe.efa_reader(second, axes)
        # SDXL's second prompt is often a bare style, so its silence about people does not settle anything.
        joined = self._pipe.efa_reader(f"{prompt}, {second}", axes)
        leave_alone = joined.leave_alone if intent.leave_alone or other.leave_alone else None
        stated = {**joined.stated, **other.stated, **intent.stated}
        return Intent(
            stated, leave_alone, group=(intent.group or joined.group) if leave_alone and joined.group else None
        )


def _starting_from(image: PlannedImage, source: Source | None) -> PlannedImage:
    """A second pass keeps the people of an image of ours, unless the call may be after somebody in particular."""
    if source is None:
        return replace(image, intent=Intent(leave_alone="the call has a source image, which may show a real person"))
    if image.intent.leave_alone in (None, NOBODY) or image.intent.group:
        return replace(image, source=source)
    return image
