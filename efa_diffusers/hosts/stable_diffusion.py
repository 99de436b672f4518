"""Stable Diffusion 1.x, 2.x and XL: a UNet with cross-attention, and guidance in one batch."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import diffusers
import torch
from accelerate.utils import align_module_device
from diffusers.models.attention_processor import Attention
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import retrieve_timesteps
from PIL import Image
from torch import Tensor, nn

from .._shared.errors import UserError
from ..planning.call import Call
from .base import Host, Layer, take_rows


class StableDiffusionHost(Host):
    denoiser_name, denoiser_class = "unet", diffusers.UNet2DConditionModel
    # Every one of these puts the conditional rows last in the UNet's batch. InstructPix2Pix, for one, does not.
    pipelines = re.compile(
        r"(StableDiffusion(XL)?(ControlNet(Union)?)?(PAG)?|LatentConsistencyModel)(Img2Img|Inpaint)?Pipeline"
    )

    @classmethod
    def is_checkpoint(cls, keys: Collection[str]) -> bool:
        return any(".input_blocks." in key for key in keys)

    @classmethod
    def class_for(cls, stock_class: type, parts: Collection[str]) -> type:
        # The other family's class would load, then fail obscurely.
        name, is_xl = stock_class.__name__, any(part == "text_encoder_2" or ".label_emb." in part for part in parts)
        if ("XL" in name) == is_xl or not cls.pipelines.fullmatch(name):
            return stock_class
        prefix = "StableDiffusionXL" if is_xl else "StableDiffusion"
        counterpart = re.sub("^(StableDiffusion(XL)?|LatentConsistencyModel)", prefix, name)
        if not hasattr(diffusers, counterpart):
            raise UserError(f"{name} cannot run this model, and diffusers has no {counterpart}.")
        return getattr(diffusers, counterpart)

    @property
    def default_size(self) -> int:
        return self.denoiser.config.sample_size * self.pipe.vae_scale_factor

    def fingerprint(self) -> str:
        # Signs survive any change of precision, and convolutions escape quantisation and the usual LoRA.
        digest = hashlib.sha256()
        for name, module in sorted(self.plain_denoiser.named_modules(), key=lambda item: item[0]):
            if name.endswith(("conv_in", "conv1", "conv_out")):
                module = getattr(module, "base_layer", module)
                with align_module_device(module):
                    digest.update(torch.signbit(module.weight[:8].float()).cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def tokenizers(self) -> list[Any]:
        both = (self.pipe.tokenizer, getattr(self.pipe, "tokenizer_2", None))
        return [tokenizer for tokenizer in both if tokenizer is not None]  # the SDXL refiner has only the second

    @torch.no_grad()
    def encode(self, prompt: str | None, second: str | None = None, **options: Any) -> dict[str, Tensor]:
        device, unconditional = self.pipe._execution_device, prompt is None
        with torch.autocast(device.type, enabled=False):
            parts = self.pipe.encode_prompt(
                prompt=prompt or "",
                device=device,
                num_images_per_prompt=1,
                do_classifier_free_guidance=unconditional,
                **({"prompt_2": second} if second else {}),
                **options,
            )
        return dict(zip(("tokens", "pooled"), parts[int(unconditional) :: 2], strict=False))

    def encoding_options(self, call: Call) -> dict[str, Any]:
        return {"lora_scale": (call["cross_attention_kwargs"] or {}).get("scale"), "clip_skip": call["clip_skip"]}

    def conditional_copies(self, call: Call) -> int:
        # PAG runs the conditional batch twice. Both are steered, so that their difference stays PAG's own.
        return 2 if (call["pag_scale"] or 0) > 0 and self.pipe.pag_applied_layers else 1

    def predict(
        self,
        call: Call,
        args: tuple,
        kwargs: Mapping[str, Any],
        images: Sequence[int],
        texts: Sequence[Mapping[str, Tensor]] | None,
        *,
        guided: bool,
    ) -> Tensor:
        batch_size, copies = len(args[0]), self.conditional_copies(call)
        starts = range(0, batch_size, call.image_count)
        starts = starts if guided or copies > 1 else starts[-1:]  # PAG's processors count on every block
        rows = [start + image for start in starts for image in images]
        unbatched = {"cross_attention_kwargs": kwargs.get("cross_attention_kwargs")}
        kwargs = {**kwargs, **dict(zip(["encoder_hidden_states"], args[2:], strict=False))}
        args, kwargs = take_rows((args[:2], kwargs), rows, batch_size)
        if texts:
            tokens = kwargs["encoder_hidden_states"]
            # Longer embeddings than the encoder makes are filled with repeats, which attention does not notice.
            repeated = torch.arange(tokens.shape[1]) % texts[0]["tokens"].shape[1]
            tokens[-copies * len(texts) :] = torch.cat([text["tokens"][:, repeated] for text in texts] * copies)
            if "pooled" in texts[0]:
                pooled = torch.cat([text["pooled"] for text in texts] * copies)
                kwargs["added_cond_kwargs"]["text_embeds"][-len(pooled) :] = pooled
        return self.denoiser(*args, **{**kwargs, **unbatched})[0].unflatten(0, (len(starts), len(images)))

    def timesteps(self, call: Call) -> list[float]:
        own = {
            name: call[name] for name in ("timesteps", "sigmas", "original_inference_steps") if call[name] is not None
        }
        schedule = retrieve_timesteps(
            self.pipe.scheduler.from_config(self.pipe.scheduler.config), call["num_inference_steps"], **own
        )[0].tolist()
        if call["denoising_start"] is not None:
            last = self.pipe.scheduler.config.num_train_timesteps * (1 - call["denoising_start"])
            return [timestep for timestep in schedule if timestep < last]
        return (
            schedule if call["strength"] is None else schedule[len(schedule) - int(len(schedule) * call["strength"]) :]
        )

    def signal_share(self, timesteps: Sequence[float]) -> Tensor:
        scheduler, times = self.pipe.scheduler, torch.tensor(timesteps)
        if hasattr(scheduler, "alphas_cumprod") and scheduler.config.get("timestep_type") != "continuous":
            return scheduler.alphas_cumprod.cpu()[times.round().long().clamp(0, len(scheduler.alphas_cumprod) - 1)]
        return torch.sigmoid(-8 * times)  # EDM's timestep is a quarter of log σ

    @torch.no_grad()
    def decode(self, latents: Tensor) -> list[Image.Image]:
        vae, dtype, latents = self.pipe.vae, self.pipe.vae.dtype, latents.float() / self.pipe.vae.config.scaling_factor
        if vae.config.get("latents_mean") and vae.config.get("latents_std"):
            mean, std = latents.new_tensor([vae.config.latents_mean, vae.config.latents_std]).view(2, -1, 1, 1)
            latents = latents * std + mean
        if dtype == torch.float16 and vae.config.get("force_upcast"):  # SDXL's autoencoder overflows in fp16
            nn.Module.float(vae)
        try:
            pixels = torch.cat([vae.decode(one.to(vae.dtype)).sample for one in latents.split(1)])
        finally:
            nn.Module.to(vae, dtype)
            self.pipe.maybe_free_model_hooks()
        return self.as_pictures(pixels)

    def attention_layers(self) -> dict[str, Layer]:
        return {
            name: Layer(name=name, channels=attn.query_dim, heads=attn.heads, text_channels=attn.cross_attention_dim)
            for name, attn in self.plain_denoiser.named_modules()
            if isinstance(attn, Attention) and name.endswith(".attn2") and attn.is_cross_attention
        }

    def choose_layers(self, blocks: Sequence[str] = ()) -> tuple[Layer, ...]:
        """By default, those of the lowest-resolution up block that has cross-attention."""
        layers = self.attention_layers()
        available = list(dict.fromkeys(name.split(".attentions.")[0] for name in layers))
        blocks = blocks or [block for block in available if block.startswith("up_blocks.")][:1]
        if not blocks or not all(any(f"{name}.".startswith(f"{block}.") for name in layers) for block in blocks):
            raise UserError(f"Not all of {list(blocks)} have cross-attention. These blocks do: {', '.join(available)}.")
        return tuple(layer for name, layer in layers.items() if any(f"{name}.".startswith(f"{b}.") for b in blocks))

    def grid_module(self, layer: Layer) -> nn.Module:
        return self.plain_denoiser.get_submodule(layer.name.split(".transformer_blocks.")[0])
