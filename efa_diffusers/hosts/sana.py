"""Sana: linear self-attention, and cross-attention to masked Gemma tokens."""

import re
from typing import ClassVar

from torch import Tensor

from .base import Host, Inputs


class SanaHost(Host):
    # Sana Sprint rescales the denoiser's inputs and outputs for a scheduler of its own.
    family, default_pipeline, pipelines = "Sana", "SanaPipeline", re.compile("SanaPipeline")
    denoiser_class = "SanaTransformer2DModel"
    text_inputs: ClassVar = {"tokens": "encoder_hidden_states", "mask": "encoder_attention_mask"}
    encoded_parts: ClassVar = {"tokens": 0, "mask": 1}
    steerable = r"transformer_blocks\.\d+\.attn2"

    def timestep(self, inputs: Inputs) -> Tensor:
        return inputs["timestep"] / self.plain_denoiser.config.timestep_scale
