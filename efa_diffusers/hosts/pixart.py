"""PixArt-α and PixArt-Σ: cross-attention to masked T5 tokens."""

import re
from typing import ClassVar

import torch

from .base import Host


class PixArtHost(Host):
    family, default_pipeline, pipelines = "PixArt", "PixArtSigmaPipeline", re.compile(r"PixArt(Alpha|Sigma)Pipeline")
    denoiser_class, half_precision = "PixArtTransformer2DModel", torch.float16
    text_inputs: ClassVar = {"tokens": "encoder_hidden_states", "mask": "encoder_attention_mask"}
    encoded_parts: ClassVar = {"tokens": 0, "mask": 1}
    steerable = r"transformer_blocks\.\d+\.attn2"
