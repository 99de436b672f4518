"""The attention layers that an adapter can steer, and the choice among them."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from .._shared.errors import UserError

_DEFAULT_BLOCKS = 8


class Layer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    channels: int = Field(gt=0, le=16384)
    heads: int = Field(gt=0, le=256)
    text_channels: int = Field(gt=0)
    joint: bool = False
    """Whether the image attends to itself and the text in one softmax."""

    @classmethod
    def of(cls, name: str, attn: Any) -> Self:
        cross = getattr(attn, "is_cross_attention", False)
        text_channels = attn.cross_attention_dim if cross else attn.query_dim
        return cls(name=name, channels=attn.query_dim, heads=attn.heads, text_channels=text_channels, joint=not cross)


def blocks_of(layers: Mapping[str, Layer]) -> list[str]:
    return list(dict.fromkeys(".".join(name.split(".attentions.")[0].split(".")[:2]) for name in layers))


def spread_evenly(blocks: Sequence[str]) -> list[str]:
    """A few of a transformer's blocks, each from the middle of an equal part of its depth."""
    count = min(len(blocks), _DEFAULT_BLOCKS)
    return [blocks[int((part + 0.5) * len(blocks) / count)] for part in range(count)]


def layers_in(layers: Mapping[str, Layer], blocks: Sequence[str]) -> tuple[Layer, ...]:
    if not blocks or not all(any(f"{name}.".startswith(f"{block}.") for name in layers) for block in blocks):
        raise UserError(f"Not all of {list(blocks)} see the text. These blocks do: {', '.join(blocks_of(layers))}.")
    return tuple(layer for name, layer in layers.items() if any(f"{name}.".startswith(f"{b}.") for b in blocks))
