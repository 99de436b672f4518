"""Z-Image: its batches are lists, and the conditional rows come first."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..planning.call import Call
from .base import Host, Inputs
from .text import Text


class ZImageHost(Host):
    family, default_pipeline, pipelines = "Z-Image", "ZImagePipeline", re.compile("ZImagePipeline")
    denoiser_class, checkpoint_marker = "ZImageTransformer2DModel", "cap_embedder."
    identifying, latents_input, unbatched = r"adaLN_modulation\.\d\.bias", "x", ("x", "cap_feats")
    unguided_scale = 0

    @property
    def default_size(self) -> int:
        return 1024

    def encode(self, *prompts: str | None, **options: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {"tokens": super().encode(*prompts, **options)["tokens"][0][None]}

    def conditional_blocks(self, call: Call, blocks: int, place: int) -> range:
        return range(1)

    def take(self, inputs: Inputs, rows: Sequence[int], texts: Sequence[Text | None] = ()) -> Inputs:
        lists = {name: [inputs[name][row] for row in rows] for name in self.unbatched}
        for row, text in enumerate(texts):
            if text is not None:
                lists["cap_feats"][row] = text["tokens"][0]
        return super().take(inputs, rows) | lists

    def prediction(self, output: Any) -> Tensor:
        return torch.stack(list(output[0]))
