"""What EFA asks of a model family."""

import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import torch
from accelerate.utils import recursively_apply
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ..planning.call import Call

_LOCKS: weakref.WeakKeyDictionary[nn.Module, threading.RLock] = weakref.WeakKeyDictionary()


def take_rows(inputs: Any, rows: Sequence[int], batch_size: int) -> Any:
    """These rows of every batched tensor in nested lists and dictionaries."""
    return recursively_apply(lambda x: x[list(rows)] if x.shape[:1] == (batch_size,) else x, inputs)


class Layer(BaseModel):
    """An attention layer that an adapter can steer."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    channels: int = Field(gt=0, le=16384)
    heads: int = Field(gt=0, le=256)
    text_channels: int = Field(gt=0)


class Host(ABC):
    """A view of one pipeline. It keeps no state, so make one where it is needed."""

    denoiser_name: ClassVar[str]
    """The denoiser's name among the pipeline's components."""
    denoiser_class: ClassVar[type]
    pipelines: ClassVar[re.Pattern[str]]
    """The names of the stock classes whose batches this host can read."""

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    @classmethod
    def runs(cls, pipe: Any) -> bool:
        return hasattr(pipe, cls.denoiser_name) and isinstance(cls(pipe).plain_denoiser, cls.denoiser_class)

    @classmethod
    @abstractmethod
    def is_checkpoint(cls, keys: Collection[str]) -> bool:
        """Whether a single file with these tensors holds a model of this family."""

    @classmethod
    @abstractmethod
    def class_for(cls, stock_class: type, parts: Collection[str]) -> type:
        """`stock_class`, or its counterpart for a model with these components or tensors."""

    @property
    def denoiser(self) -> Any:
        return getattr(self.pipe, self.denoiser_name)

    @property
    def plain_denoiser(self) -> Any:
        """The module itself, also from inside `torch.compile`'s wrapper."""
        return getattr(self.denoiser, "_orig_mod", self.denoiser)

    @property
    def lock(self) -> threading.RLock:
        """One for all the pipelines that share this denoiser, and with it their tokenizers."""
        return _LOCKS.setdefault(self.plain_denoiser, threading.RLock())

    @property
    @abstractmethod
    def default_size(self) -> int: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """The checkpoint's identity, at any precision."""

    # Text

    @property
    @abstractmethod
    def tokenizers(self) -> list[Any]: ...

    def count_tokens(self, prompts: Sequence[str]) -> tuple[int, ...]:
        return tuple(len(ids) for ids in self.tokenizers[0](list(prompts), truncation=True).input_ids)

    def reads_whole(self, prompt: str) -> bool:
        return self.count_tokens([prompt])[0] < self.tokenizers[0].model_max_length

    def learned_token(self, text: str) -> str | None:
        """A textual-inversion token in the text."""
        learned = (t for each in self.tokenizers for t in each.added_tokens_encoder if t not in each.all_special_tokens)
        return next((token for token in learned if token.lower() in text.lower()), None)

    @abstractmethod
    def encode(self, prompt: str | None, second: str | None = None, **options: Any) -> dict[str, Tensor]:
        """A prompt's embeddings, each with a batch of one: "tokens", and whatever else the denoiser takes.

        None is the unconditional prompt. `second` is for a second text encoder.
        """

    @abstractmethod
    def encoding_options(self, call: Call) -> dict[str, Any]:
        """The keywords with which `encode` matches this call."""

    # The denoiser's batches

    @abstractmethod
    def conditional_copies(self, call: Call) -> int:
        """A batch is blocks of one row for each image. This many blocks at its end follow the prompt."""

    @abstractmethod
    def predict(
        self,
        call: Call,
        args: tuple,
        kwargs: Mapping[str, Any],
        images: Sequence[int],
        texts: Sequence[Mapping[str, Tensor]] | None,
        *,
        guided: bool,
    ) -> Tensor:
        """The denoiser on some images of a batch that the pipeline made: [blocks, images, ...].

        `texts` come from `encode`, and replace each image's prompt. Without `guided`, the result may be one block.
        """

    # Noise

    @abstractmethod
    def timesteps(self, call: Call) -> list[float]:
        """The call's schedule, without running it."""

    @abstractmethod
    def signal_share(self, timesteps: Sequence[float]) -> Tensor:
        """The clean image's share of the latents' variance, which means the same under any schedule."""

    # Images

    @abstractmethod
    def decode(self, latents: Tensor) -> list[Image.Image]: ...

    def as_pictures(self, pixels: Tensor) -> list[Image.Image]:
        return self.pipe.image_processor.postprocess(torch.nan_to_num(pixels.float()))

    def blocked(self, output: Any) -> set[int]:
        """The images that the safety checker blacked out."""
        flags = (
            next(iter(output[1:]), None)
            if isinstance(output, tuple)
            else getattr(output, "nsfw_content_detected", None)
        )
        return {image for image, flag in enumerate(flags) if flag} if isinstance(flags, list) else set()

    # Adapters

    @abstractmethod
    def attention_layers(self) -> Mapping[str, Layer]: ...

    @abstractmethod
    def choose_layers(self, blocks: Sequence[str] = ()) -> tuple[Layer, ...]:
        """The layers inside `blocks`, or else the family's default ones."""

    @abstractmethod
    def grid_module(self, layer: Layer) -> nn.Module:
        """The module around the layer whose input still has its height and width."""
