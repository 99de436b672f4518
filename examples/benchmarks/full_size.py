"""Full-size architectures with random weights, for measuring cost without a download."""

import diffusers
import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from efa_diffusers import FairDiffusionPipeline, FairDiffusionXLPipeline
from efa_diffusers.pipelines.loading import DEMO_FOLDER

UNETS = {
    "sd15": {"sample_size": 64, "cross_attention_dim": 768},
    "sdxl": {
        "sample_size": 128,
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "transformer_layers_per_block": (1, 2, 10),
        "attention_head_dim": (5, 10, 20),
        "cross_attention_dim": 2048,
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    },
}
_AUTOENCODER = {
    "block_out_channels": (128, 256, 512, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 2,
}
_SIXTEEN_CHANNELS = ("AutoencoderKL", _AUTOENCODER | {"latent_channels": 16, "shift_factor": 0.1})
# Each is a denoiser and an autoencoder. diffusers' defaults are the released models' sizes, but for these arguments.
TRANSFORMERS = {
    "sd3": (
        (
            "SD3",
            {"num_layers": 24, "num_attention_heads": 24, "caption_projection_dim": 1536, "pos_embed_max_size": 192},
        ),
        _SIXTEEN_CHANNELS,
    ),
    "flux": (("Flux", {"guidance_embeds": True}), _SIXTEEN_CHANNELS),
    "flux2": (("Flux2", {}), ("AutoencoderKLFlux2", {})),
    "pixart": (
        ("PixArt", {"caption_channels": 4096, "use_additional_conditions": False}),
        ("AutoencoderKL", _AUTOENCODER),
    ),
    "sana": (("Sana", {}), ("AutoencoderDC", {})),
    "qwen": (("QwenImage", {}), ("AutoencoderKLQwenImage", {})),
    "z": (("ZImage", {}), _SIXTEEN_CHANNELS),
}


def meta_models(family: str) -> dict[str, torch.nn.Module]:
    """A transformer family's denoiser and autoencoder, in half precision on the meta device."""
    (name, config), (autoencoder, its_config) = TRANSFORMERS[family]
    with torch.device("meta"):
        transformer = getattr(diffusers, f"{name}Transformer2DModel")(**config)
        models = {"transformer": transformer, "vae": getattr(diffusers, autoencoder)(**its_config)}
    return {name: torch.nn.Module.bfloat16(model).requires_grad_(False).eval() for name, model in models.items()}


def filled(model: torch.nn.Module, dtype: torch.dtype, device: str) -> torch.nn.Module:
    """Repeats one block of random numbers, which is many times quicker than drawing billions."""
    model = torch.nn.Module.to(model, dtype).to_empty(device=device).requires_grad_(False).eval()
    block = torch.randn(1_000_003, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.fill_(name.endswith("weight"))
            continue
        for part in parameter.view(-1).split(len(block)):
            torch.mul(block[: len(part)], parameter[0].numel() ** -0.5, out=part)
    for name, buffer in model.named_buffers():
        if name.endswith("position_ids"):
            buffer.copy_(torch.arange(buffer.shape[-1]))
    return model


def full_size_pipeline(family: str, dtype: torch.dtype = torch.float32, device: str = "cpu"):
    tokenizer = CLIPTokenizer.from_pretrained(DEMO_FOLDER / "tokenizer", model_max_length=77)
    tokens = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}

    def clip(width: int, layers: int) -> CLIPTextConfig:
        sizes = {"hidden_size": width, "intermediate_size": 4 * width, "projection_dim": width}
        return CLIPTextConfig(num_hidden_layers=layers, num_attention_heads=width // 64, **sizes, **tokens)

    with torch.device("meta"):
        models = {
            "unet": UNet2DConditionModel(**UNETS[family]),
            "text_encoder": CLIPTextModel(clip(768, 12)),
            "vae": AutoencoderKL(**_AUTOENCODER),
        }
        if family == "sdxl":
            models["text_encoder_2"] = CLIPTextModelWithProjection(clip(1280, 32))
    parts = {name: filled(model, dtype, device) for name, model in models.items()} | {"tokenizer": tokenizer}
    parts["scheduler"] = DDIMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", clip_sample=False, steps_offset=1
    )
    if family == "sdxl":
        pipe = FairDiffusionXLPipeline(**parts, tokenizer_2=tokenizer)
    else:
        pipe = FairDiffusionPipeline(
            **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
        )
    pipe.set_progress_bar_config(disable=True)
    return pipe
