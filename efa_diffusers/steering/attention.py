"""Entanglement-Free Attention (Park et al., 2025, section 3.2), on tensors shaped [batch, heads, tokens, ...].

    softmax([QKᵀ/√d, AP(z)]) · [V, Vₐ]  =  O + p·Vₐ − Σp·O

O is the plain text attention and p is the attribute tokens' part of the joint softmax. Written as a change to O, the
operation leaves O to whichever kernel the host uses.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def attribute_attention(
    query: Tensor, key: Tensor, attribute_logits: Tensor, text_bias: Tensor | None = None
) -> Tensor:
    """p, in float32."""
    text_logits = (query.float() * query.shape[-1] ** -0.5) @ key.float().transpose(-1, -2)
    if text_bias is not None:
        text_logits = text_logits + text_bias
    text_total = text_logits.float().logsumexp(-1, keepdim=True)
    return torch.cat([text_total, attribute_logits.float()], -1).softmax(-1)[..., 1:]


def relative_attention(attribute_logits: Tensor) -> Tensor:
    """p under joint attention, where AP(z) is counted from the log-sum-exp L of the layer's own logits S.

    In softmax([S, AP(z) + L]), L cancels, so S is never built. L grows with the image's size and differs from head to
    head, and a predictor of absolute logits would have to learn that first.
    """
    return pad(attribute_logits.float(), (1, 0)).softmax(-1)[..., 1:]


def attribute_change(attention: Tensor, attribute_value: Tensor, text_output: Tensor) -> Tensor:
    """p·Vₐ − Σp·O."""
    attention = attention.to(text_output.dtype)
    return attention @ attribute_value - attention.sum(-1, keepdim=True) * text_output
