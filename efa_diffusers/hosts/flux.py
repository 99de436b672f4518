"""Flux.1: joint attention over packed latents."""

import re
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from ..planning.call import Call
from .base import Grid, Inputs
from .packed import PackedHost, unpack


class FluxHost(PackedHost):
    family, default_pipeline, pipelines = "Flux", "FluxPipeline", re.compile(r"Flux(Img2Img|Inpaint)?Pipeline")
    denoiser_class, checkpoint_marker = "FluxTransformer2DModel", "double_blocks."
    text_inputs: ClassVar = {"tokens": "encoder_hidden_states", "pooled": "pooled_projections"}
    encoded_parts: ClassVar = {"tokens": 0, "pooled": 1}
    unbatched, lora_keyword = ("img_ids", "txt_ids"), "joint_attention_kwargs"
    steerable = r"(single_)?transformer_blocks\.\d+\.attn"

    def token_grid(self, inputs: Inputs) -> Grid:
        positions = inputs["img_ids"]
        width = int((positions[:, 1] == positions[0, 1]).sum())
        return len(positions) // width, width

    def timestep(self, inputs: Inputs) -> Tensor:
        return inputs["timestep"].float() * 1000

    def _schedule_options(self, call: Call) -> dict[str, Any]:
        steps, config = call["num_inference_steps"], self.pipe.scheduler.config
        sigmas = np.linspace(1, 1 / steps, steps) if call["sigmas"] is None else call["sigmas"]
        return {"sigmas": None if config.get("use_flow_sigmas") else sigmas, "mu": self._shift(call)}

    def _for_decoder(self, latents: Tensor, grid: Grid | None) -> Tensor:
        return super()._for_decoder(unpack(latents, grid), grid)
