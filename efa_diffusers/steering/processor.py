"""`EFAAttnProcessor`, and its installation on a denoiser for the length of a `with` block."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from diffusers.models import attention_processor as stock
from diffusers.models.attention_processor import Attention
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..hosts import host_of
from .attention import attribute_attention, attribute_change
from .batch import Steering

_IP_ADAPTERS = (stock.IPAdapterAttnProcessor, stock.IPAdapterAttnProcessor2_0, stock.IPAdapterXFormersAttnProcessor)
# These compute plain text attention, plus at most a term that does not depend on it. Subclasses may do anything.
_WRAPPABLE = (
    stock.AttnProcessor,
    stock.AttnProcessor2_0,
    stock.FusedAttnProcessor2_0,
    stock.SlicedAttnProcessor,
    stock.XFormersAttnProcessor,
    *_IP_ADAPTERS,
)


class Switch:
    """The steering that an installation applies. With None, the denoiser behaves as stock."""

    steering: Steering | None = None


class _ThreadSwitch(Switch, threading.local):
    """Other threads that share the denoiser see no steering."""


class EFAAttnProcessor(nn.Module):
    """Adds attention to the attribute's tokens to one cross-attention layer. `install` puts it in place."""

    def __init__(self, wrapped: Any, predictor: nn.Module, switch: Switch, name: str = "") -> None:
        super().__init__()
        if type(wrapped) not in _WRAPPABLE:
            raise UserError(
                f"EFA cannot wrap the {type(wrapped).__name__} on {name} exactly. "
                f"It works with {', '.join(kind.__name__ for kind in _WRAPPABLE)}."
            )
        self.wrapped, self.switch, self.name = wrapped, switch, name
        self.predict = predictor.forward  # not a submodule, so it never enters the denoiser's state dict
        self.grid = (0, 0)
        self.timestep: Tensor | float = 0

    def note_grid(self, _transformer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """A processor sees only flattened positions, so a hook on the enclosing transformer reports their layout."""
        if self.switch.steering is not None:
            self.grid = (inputs[0].shape[-2], inputs[0].shape[-1])

    def note_timestep(self, _denoiser: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.switch.steering is not None:
            self.timestep = args[1] if len(args) > 1 else kwargs["timestep"]

    def __call__(
        self,
        attn: Attention,
        hidden_states: Tensor,
        encoder_hidden_states: Any = None,
        attention_mask: Tensor | None = None,
        ip_adapter_masks: Any = None,
    ) -> Tensor:
        steering = self.switch.steering
        if steering is not None and type(self.wrapped) is stock.AttnProcessor2_0:
            return self._direct(attn, steering, hidden_states, encoder_hidden_states, attention_mask)
        extra = {"ip_adapter_masks": ip_adapter_masks} if isinstance(self.wrapped, _IP_ADAPTERS) else {}
        output = self.wrapped(attn, hidden_states, encoder_hidden_states, attention_mask, **extra)
        if steering is None:
            return output
        text = encoder_hidden_states[0] if isinstance(encoder_hidden_states, tuple) else encoder_hidden_states
        rows = steering.rows(len(hidden_states))
        features, bias = hidden_states[rows], None if attention_mask is None else attention_mask[rows]
        query, key, text_output = self._text_attention(attn, features, text[rows], bias)
        change = _merge_heads(self._change(attn, steering, rows, features, query, key, text_output, bias))
        projected = attn.to_out[0](change) - attn.to_out[0](torch.zeros_like(change[:1, :1]))
        return output.index_add(0, rows, projected.to(output.dtype))

    def _direct(
        self, attn: Attention, steering: Steering, features: Tensor, text: Tensor, bias: Tensor | None
    ) -> Tensor:
        """The default processor's work is done here, which saves repeating its projections."""
        rows = steering.rows(len(features))
        query, key, output = self._text_attention(attn, features, text, bias)
        bias = None if bias is None else bias[rows]
        change = self._change(attn, steering, rows, features[rows], query[rows], key[rows], output[rows], bias)
        return attn.to_out[1](attn.to_out[0](_merge_heads(output.index_add(0, rows, change.to(output.dtype)))))

    def _keys_and_values(self, attn: Attention, text: Tensor) -> tuple[Tensor, ...]:
        fused = type(self.wrapped) is stock.FusedAttnProcessor2_0
        return attn.to_kv(text).chunk(2, -1) if fused else (attn.to_k(text), attn.to_v(text))

    def _text_attention(
        self, attn: Attention, features: Tensor, text: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = (_split_heads(x, attn) for x in (attn.to_q(features), *self._keys_and_values(attn, text)))
        return query, key, scaled_dot_product_attention(query, key, value, None if bias is None else bias[:, None])

    def _change(
        self,
        attn: Attention,
        steering: Steering,
        rows: Tensor,
        features: Tensor,
        query: Tensor,
        key: Tensor,
        text_output: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        copies = len(features) // len(steering.images)
        logits = self.predict(features.transpose(1, 2).unflatten(2, self.grid), steering.values.repeat(copies, 1))
        logits = logits + steering.token_bias.repeat(copies, 1)[:, None, None]
        if steering.first_timestep is not None:  # as a mask, so that compiled code does not branch on the timestep
            timesteps = torch.as_tensor(self.timestep, device=logits.device).view(-1, 1, 1, 1)
            logits = logits.masked_fill(
                (timesteps if len(timesteps) == 1 else timesteps[rows]) > steering.first_timestep, -torch.inf
            )
        attention = attribute_attention(query, key, logits, None if bias is None else bias[:, None])
        if steering.observer is not None:
            steering.observer(self.name, attention.unflatten(2, self.grid))
        # Projected in every pass, because a LoRA's scale changes the projection.
        value = self._keys_and_values(attn, steering.embeddings.to(features.dtype))[1]
        return attribute_change(attention, _split_heads(value, attn).repeat(copies, 1, 1, 1), text_output)


def _split_heads(tensor: Tensor, attn: Attention) -> Tensor:
    return tensor.unflatten(-1, (attn.heads, -1)).transpose(1, 2)


def _merge_heads(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2).flatten(2)


@contextmanager
def install(pipe: Any, adapter: EFAAdapter, steering: Steering | None = None) -> Iterator[Switch]:
    """Put the adapter's processors on the denoiser, and take them off again however the block ends.

    Only the calling thread is steered, unless the adapter is in training mode: gradient checkpointing repeats the
    forward pass on autograd's threads. For the same reason, keep the block and its steering through `backward()`.
    """
    host = host_of(pipe)
    denoiser = host.plain_denoiser
    switch = Switch() if adapter.training else _ThreadSwitch()
    switch.steering = steering
    with host.lock, ExitStack() as undo:
        undo.callback(setattr, switch, "steering", None)
        for layer, predictor in zip(adapter.config.layers, adapter.predictors, strict=True):
            attn = denoiser.get_submodule(layer.name)
            processor = EFAAttnProcessor(attn.processor, predictor, switch, layer.name)
            undo.enter_context(host.grid_module(layer).register_forward_pre_hook(processor.note_grid))
            undo.enter_context(denoiser.register_forward_pre_hook(processor.note_timestep, with_kwargs=True))
            undo.callback(_swap, attn, attn.processor)
            _swap(attn, processor)
        yield switch


@contextmanager
def uninstalled(pipe: Any) -> Iterator[None]:
    """Inside `install`, the wrapped processors back in their places, for code that looks them up by class."""
    host = host_of(pipe)
    with host.lock, ExitStack() as undo:
        for attn in list(host.plain_denoiser.modules()):
            if isinstance(processor := getattr(attn, "processor", None), EFAAttnProcessor):
                undo.callback(_swap, attn, processor)
                _swap(attn, processor.wrapped)
        yield


def _swap(attn: Attention, processor: Any) -> None:
    # `set_processor` would leave the layer without a processor for a moment, which another thread could hit.
    if "processor" in vars(attn):
        vars(attn)["processor"] = processor
    else:
        attn.set_processor(processor)
