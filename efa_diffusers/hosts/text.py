"""The part of a host that counts and encodes prompts."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from diffusers.loaders import TextualInversionLoaderMixin
from torch import Tensor

from ..planning.call import Call

Text = Mapping[str, Tensor]
"""One prompt, from `Host.encode`."""

_ENCODING_OPTIONS = (
    "clip_skip",
    "max_sequence_length",
    "clean_caption",
    "complex_human_instruction",
    "text_encoder_out_layers",
)


@functools.cache
def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Of a method, without `self`."""
    return dict(list(inspect.signature(function).parameters.items())[1:])


class TextSide:
    encoded_parts: ClassVar[Mapping[str, int]] = {"tokens": 0}
    """Where `encode_prompt` returns each part."""
    lora_keyword: ClassVar[str] = "attention_kwargs"

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    @property
    def tokenizers(self) -> list[Any]:
        # The SDXL refiner has only the second. Flux2 has a processor around its tokenizer.
        found = (getattr(self.pipe, name, None) for name in ("tokenizer", "tokenizer_2", "tokenizer_3"))
        return [getattr(each, "tokenizer", each) for each in found if each is not None]

    def count_tokens(self, prompts: Sequence[str]) -> tuple[int, ...]:
        return tuple(len(ids) for ids in self.tokenizers[0](list(prompts), truncation=True).input_ids)

    def reads_whole(self, prompt: str) -> bool:
        limit = parameters_of(type(self.pipe).encode_prompt).get("max_sequence_length")
        length = self.count_tokens([prompt])[0]
        return length < self.tokenizers[0].model_max_length and (limit is None or length < limit.default)

    def learned_token(self, text: str) -> str | None:
        """A textual-inversion token in the text."""
        if not isinstance(self.pipe, TextualInversionLoaderMixin):
            return None  # language models come with added tokens of their own, such as a line break
        learned = (t for each in self.tokenizers for t in each.added_tokens_encoder if t not in each.all_special_tokens)
        return next((token for token in learned if token.lower() in text.lower()), None)

    def encode(
        self, prompt: str | None, second: str | None = None, third: str | None = None, **options: Any
    ) -> dict[str, Tensor]:
        """A prompt's embeddings, each with a batch of one: "tokens", and whatever else the denoiser takes.

        None is the unconditional prompt. `second` and `third` are for further text encoders.
        """
        parts = self._encode_prompt(prompt=prompt or "", prompt_2=second, prompt_3=third, **options)
        return {name: parts[place] for name, place in self.encoded_parts.items()}

    @torch.no_grad()
    def _encode_prompt(self, **keywords: Any) -> Sequence[Any]:
        device, known = self.pipe._execution_device, parameters_of(type(self.pipe).encode_prompt)
        keywords = {"device": device, "num_images_per_prompt": 1, "do_classifier_free_guidance": False} | keywords
        with torch.autocast(device.type, enabled=False):
            return self.pipe.encode_prompt(**{name: value for name, value in keywords.items() if name in known})

    def encoding_options(self, call: Call) -> dict[str, Any]:
        """The keywords with which `encode` matches this call."""
        options = {name: call[name] for name in _ENCODING_OPTIONS if name in call}
        return options | {"lora_scale": (call[self.lora_keyword] or {}).get("scale")}

    def own_tokens(self, prompt: str, **options: Any) -> Tensor:
        """[tokens, channels], without padding."""
        # An instruction in front, or cleaning, would leave other tokens than `count_tokens` counts.
        options |= {"complex_human_instruction": None, "clean_caption": False}
        return self.encode(prompt, **options)["tokens"][0, : self.count_tokens([prompt])[0]]
