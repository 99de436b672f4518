"""`EFAAttnProcessor`, and its installation on a denoiser for the length of a `with` block."""

import inspect
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from .._shared.errors import UserError
from ..adapters.adapter import EFAAdapter
from ..adapters.predictor import AttentionPredictor
from ..hosts import Host, Inputs, host_of
from .attention import attribute_attention, attribute_change, relative_attention
from .batch import Steering
from .taps import Tap

# diffusers' processors that compute plain attention, by name, as some releases lack some. Subclasses may do anything.
_PLAIN = ("AttnProcessor", "AttnProcessor2_0", "FusedAttnProcessor2_0", "SlicedAttnProcessor", "XFormersAttnProcessor")
_WITH_IMAGE_TERM = ("IPAdapterAttnProcessor", "IPAdapterAttnProcessor2_0", "IPAdapterXFormersAttnProcessor")
_CROSS = (*_PLAIN, *_WITH_IMAGE_TERM, "SanaAttnProcessor2_0")
_JOINT = (
    "JointAttnProcessor2_0",
    "FusedJointAttnProcessor2_0",
    "XFormersJointAttnProcessor",
    "FluxAttnProcessor",
    "FluxIPAdapterAttnProcessor",
)


class Switch:
    """The steering that an installation applies. With None, the denoiser behaves as stock."""

    steering: Steering | None = None
    unconditional = False
    """Whether the denoiser is in the second pass of two-pass guidance."""


class _ThreadSwitch(Switch, threading.local):
    """Other threads that share the denoiser see no steering."""


class EFAAttnProcessor(nn.Module):
    """Adds attention to the attribute's tokens to one cross- or joint-attention layer. `install` puts it in place.

    The wrapped processor still does the layer's own work, with its norms, positions and kernel.
    """

    def __init__(
        self,
        wrapped: Any,
        predictor: AttentionPredictor,
        switch: Switch,
        name: str = "",
        caption_layers: tuple[nn.Module, ...] = (),
    ) -> None:
        super().__init__()
        self.joint, self.kind = predictor.value is not None, type(wrapped).__name__
        known = _JOINT if self.joint else _CROSS
        if self.kind not in known or not type(wrapped).__module__.startswith("diffusers."):
            raise UserError(f"EFA cannot wrap the {self.kind} on {name} exactly. It works with {', '.join(known)}.")
        if getattr(wrapped, "_parallel_config", None) is not None:
            raise UserError("An adapter needs the whole image on one device. Use repainting with a parallel denoiser.")
        self.wrapped, self.switch, self.name, self.caption_layers = wrapped, switch, name, caption_layers
        self.keywords = tuple(inspect.signature(wrapped.__call__).parameters)
        # Not a submodule, so it never enters the denoiser's state dict.
        self.predict, self.learned_values = predictor.forward, predictor.learned_values
        self.grid = (0, 0)
        self.timestep: Tensor | float = 0

    def note_grid(self, _transformer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """A processor sees only flattened positions, so a hook on the enclosing transformer reports their layout."""
        if self.switch.steering is not None:
            self.grid = (inputs[0].shape[-2], inputs[0].shape[-1])

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Any = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Any = None,
        ip_adapter_masks: Any = None,
        ip_hidden_states: Any = None,
    ) -> Any:
        extra = {
            "image_rotary_emb": image_rotary_emb,
            "ip_adapter_masks": ip_adapter_masks,
            "ip_hidden_states": ip_hidden_states,
        }
        extra = {name: value for name, value in extra.items() if name in self.keywords}
        inputs, steering = (hidden_states, encoder_hidden_states, attention_mask), self.switch.steering
        if steering is None or self.switch.unconditional:
            return self.wrapped(attn, *inputs, **extra)

        def amend(output: Tensor, seen: dict[str, Tensor]) -> Tensor:
            return self._amend(attn, steering, hidden_states, attention_mask, output, seen)

        if getattr(attn, "pre_only", False):  # Flux's single blocks project the output themselves
            return amend(self.wrapped(attn, *inputs, **extra), {})
        return self.wrapped(Tap(attn, amend), *inputs, **extra)

    def _amend(
        self, attn: Any, steering: Steering, features: Tensor, bias: Tensor | None, output: Tensor, seen: dict
    ) -> Tensor:
        rows, positions = steering.rows(len(features)), self.grid[0] * self.grid[1]
        copies = len(rows) // len(steering.images)
        # In a single stream, the image follows the text.
        features, own = features[rows, -positions:], _split_heads(output[rows, -positions:], attn)
        logits = self._logits(steering, rows, features, copies)
        if self.joint:
            attention, value = relative_attention(logits), self.learned_values(steering.values).to(own.dtype)
        else:
            query, key = _split_heads(seen["query"][rows], attn), _split_heads(seen["key"][rows], attn)
            bias = None if bias is None else bias[rows, None]
            if self.kind in _WITH_IMAGE_TERM:
                own = scaled_dot_product_attention(query, key, _split_heads(seen["value"][rows], attn), bias)
            attention = attribute_attention(query, key, logits, bias)
            # Projected in every pass, because a LoRA's scale changes the projection.
            tokens = steering.embeddings.to(features.dtype)
            for layer in self.caption_layers:
                tokens = layer(tokens)
            value = attn.to_kv(tokens).chunk(2, -1)[1] if self.kind.startswith("Fused") else attn.to_v(tokens)
        if steering.observer is not None:
            steering.observer(self.name, attention.unflatten(2, self.grid))
        change = attribute_change(attention, _split_heads(value, attn).repeat(copies, 1, 1, 1), own)
        change = nn.functional.pad(change.transpose(1, 2).flatten(2), (0, 0, output.shape[1] - positions, 0))
        return output.index_add(0, rows, change.to(output.dtype))

    def _logits(self, steering: Steering, rows: Tensor, features: Tensor, copies: int) -> Tensor:
        logits = self.predict(features.transpose(1, 2).unflatten(2, self.grid), steering.values.repeat(copies, 1))
        logits = logits + steering.token_bias.repeat(copies, 1)[:, None, None]
        if steering.first_timestep is None:
            return logits
        # As a mask, so that compiled code does not branch on the timestep.
        timesteps = torch.as_tensor(self.timestep, device=logits.device).view(-1, 1, 1, 1)
        early = (timesteps if len(timesteps) == 1 else timesteps[rows]) > steering.first_timestep
        return logits.masked_fill(early, -torch.inf)


def _split_heads(tensor: Tensor, attn: Any) -> Tensor:
    return tensor if tensor.ndim == 4 else tensor.unflatten(-1, (attn.heads, -1)).transpose(1, 2)


class _Lookout:
    """A hook on the denoiser that tells the processors what they cannot see of a pass."""

    def __init__(self, host: Host, switch: Switch, processors: Sequence[EFAAttnProcessor], training: bool) -> None:
        self._host, self._switch, self._processors = host, switch, processors
        self._names = host.input_names
        self._two_passes = host.two_pass_guidance and not training
        self._before: tuple[Steering, Tensor, Tensor, Tensor] | None = None

    def __call__(self, _denoiser: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (steering := self._switch.steering) is None:
            return
        inputs = dict(zip(self._names, args, strict=False)) | kwargs
        timestep, grid = self._host.timestep(inputs), self._host.token_grid(inputs)
        for processor in self._processors:
            processor.timestep, processor.grid = timestep, grid or processor.grid
        if self._two_passes:
            self._switch.unconditional = steering.copies is not None and self._repeats(steering, inputs)

    def _repeats(self, steering: Steering, inputs: Inputs) -> bool:
        """Guidance's second pass has the latents and the timestep of its first, and another text."""
        latents, text = inputs[self._host.latents_input], inputs[self._host.text_inputs["tokens"]]
        before, self._before = self._before, None
        timestep, follows = inputs["timestep"], before and before[0] is steering and before[1] is not text
        if before and follows and torch.equal(before[2], timestep) and torch.equal(before[3], latents):
            return True
        self._before = steering, text, timestep.clone(), latents.clone()
        return False


@contextmanager
def install(pipe: Any, adapter: EFAAdapter, steering: Steering | None = None) -> Iterator[Switch]:
    """Put the adapter's processors on the denoiser, and take them off again however the block ends.

    Only the calling thread is steered, unless the adapter is in training mode: gradient checkpointing repeats the
    forward pass on autograd's threads. For the same reason, keep the block and its steering through `backward()`.
    In training mode, every pass counts as conditional.
    """
    host = host_of(pipe)
    switch = Switch() if adapter.training else _ThreadSwitch()
    switch.steering = steering
    with host.lock, ExitStack() as undo:
        undo.callback(setattr, switch, "steering", None)
        processors = []
        for layer, predictor in zip(adapter.config.layers, adapter.predictors, strict=True):
            assert isinstance(predictor, AttentionPredictor)
            attn = host.plain_denoiser.get_submodule(layer.name)
            processors.append(EFAAttnProcessor(attn.processor, predictor, switch, layer.name, host.caption_layers()))
            if (around := host.grid_module(layer)) is not None:
                undo.enter_context(around.register_forward_pre_hook(processors[-1].note_grid))
            undo.callback(_swap, attn, attn.processor)
            _swap(attn, processors[-1])
        undo.enter_context(_before_each_call(host.denoiser, _Lookout(host, switch, processors, adapter.training)))
        yield switch


@contextmanager
def _before_each_call(denoiser: Any, hook: _Lookout) -> Iterator[None]:
    """Outside any compiled code, as the hook reads the values of tensors."""
    if (compiled := denoiser._compiled_call_impl) is None:
        with denoiser.register_forward_pre_hook(hook, with_kwargs=True):
            yield
        return

    def call(*args: Any, **kwargs: Any) -> Any:  # `denoiser.compile()` takes the module's hooks into the graph
        hook(denoiser, args, kwargs)
        return compiled(*args, **kwargs)

    denoiser._compiled_call_impl = call
    try:
        yield
    finally:
        denoiser._compiled_call_impl = compiled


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


def _swap(attn: Any, processor: Any) -> None:
    # `set_processor` would leave the layer without a processor for a moment, which another thread could hit.
    if "processor" in vars(attn):
        vars(attn)["processor"] = processor
    else:
        attn.set_processor(processor)
