"""Stable Diffusion 3 and 3.5: joint attention, with guidance in one batch."""

import re
from typing import Any, ClassVar

from ..planning.call import Call
from .base import Host


class SD3Host(Host):
    family, default_pipeline = "SD3", "StableDiffusion3Pipeline"
    # Skip-layer guidance adds a call with one block, which follows the prompt as any batch's last block does.
    pipelines = re.compile(r"StableDiffusion3(Img2Img|Inpaint)?Pipeline")
    denoiser_class, checkpoint_marker = "SD3Transformer2DModel", "joint_blocks."
    text_inputs: ClassVar = {"tokens": "encoder_hidden_states", "pooled": "pooled_projections"}
    encoded_parts: ClassVar = {"tokens": 0, "pooled": 2}
    lora_keyword = "joint_attention_kwargs"
    steerable = r"transformer_blocks\.\d+\.attn"

    def _schedule_options(self, call: Call) -> dict[str, Any]:
        shift = {"mu": self._shift(call)} if self.pipe.scheduler.config.get("use_dynamic_shifting") else {}
        return shift | super()._schedule_options(call)
