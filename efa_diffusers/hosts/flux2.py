"""Flux.2 dev and klein: packed latents, normalised by the autoencoder's batch statistics."""

import re

from torch import Tensor

from .._shared.errors import UserError
from ..planning.call import Call
from .base import Grid, Inputs
from .packed import PackedHost, unpack


class Flux2Host(PackedHost):
    family, default_pipeline, pipelines = "Flux2", "Flux2Pipeline", re.compile(r"Flux2(Klein)?Pipeline")
    denoiser_class, checkpoint_marker = "Flux2Transformer2DModel", "double_stream_modulation"
    identifying = r"norm_[qk]\.weight"  # it has no biases, and quantisation reaches every matrix

    def check_repaintable(self, call: Call) -> None:
        super().check_repaintable(call)
        if call["caption_upsample_temperature"]:
            raise UserError(
                "With caption_upsample_temperature, each pass of repainting would get another prompt. "
                "Call pipe.upsample_prompt first, and pass its text as the prompt."
            )

    def token_grid(self, inputs: Inputs) -> Grid:
        positions = inputs["img_ids"][0]
        last = positions[positions[:, 0] == 0][-1]  # reference images stand at later times
        return int(last[1]) + 1, int(last[2]) + 1

    def _for_decoder(self, latents: Tensor, grid: Grid | None) -> Tensor:
        if latents.ndim == 4:  # klein returns its latents ready for the decoder
            return latents
        vae = self.pipe.vae
        spread = (vae.bn.running_var.to(latents) + vae.config.batch_norm_eps).sqrt()
        return unpack(latents * spread + vae.bn.running_mean.to(latents), grid)
