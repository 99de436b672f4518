"""A UNet and a text encoder, trained together on the autoencoder's latents."""

import random
from pathlib import Path

import torch
from captions import Example, caption, sample_example
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from optimise import optimise
from pictures import Render
from tokenizer import MAX_TOKENS, build_tokenizer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import adaptive_avg_pool2d
from transformers import CLIPTextConfig, CLIPTextModel

from efa_diffusers._shared.progress import progress

SCENES, BATCH, TEXT_WIDTH = 32_000, 32, 96


def untrained_pipeline(autoencoder: AutoencoderKL, shape: dict, noise: dict, seed: int) -> StableDiffusionPipeline:
    torch.manual_seed(seed)
    tokenizer = build_tokenizer()
    text_config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=TEXT_WIDTH,
        intermediate_size=2 * TEXT_WIDTH,
        projection_dim=TEXT_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=4,
        max_position_embeddings=MAX_TOKENS,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    unet = UNet2DConditionModel(
        sample_size=16, cross_attention_dim=TEXT_WIDTH, norm_num_groups=8, use_linear_projection=True, **shape
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_schedule="scaled_linear",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
        **noise,
    )
    return StableDiffusionPipeline(
        autoencoder, CLIPTextModel(text_config), tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


@torch.no_grad()
def _encode(autoencoder: AutoencoderKL, render: Render, examples: list[Example]) -> tuple[torch.Tensor, torch.Tensor]:
    latents, masks = [], []
    for start in progress(range(0, len(examples), 16), "encoding"):
        pictures, mask = render([example.scene for example in examples[start : start + 16]])
        latents.append(autoencoder.encode(pictures).latent_dist.mean * autoencoder.config.scaling_factor)
        masks.append(adaptive_avg_pool2d(mask, 16))
    return torch.cat(latents), torch.cat(masks)


def train_denoiser(pipe: StableDiffusionPipeline, render: Render, work: Path, *, steps: int, seed: int) -> None:
    rng = random.Random(f"scenes {seed}")
    examples = [sample_example(rng) for _ in range(SCENES)]
    latents, masks = _encode(pipe.vae, render, examples)

    def loss_at(step: int) -> torch.Tensor:
        rng = random.Random(f"denoiser {seed} {step}")
        rows = rng.sample(range(SCENES), BATCH)
        prompts = [caption(rng, examples[row]) if rng.random() < 0.9 else "" for row in rows]
        tokens = pipe.tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt").input_ids
        clean = latents[rows]
        noise = torch.randn_like(clean)
        timesteps = ((torch.arange(BATCH) + torch.rand(BATCH)) / BATCH * 1000).long().clamp(max=999)
        noisy = pipe.scheduler.add_noise(clean, noise, timesteps)
        predicted = pipe.unet(noisy, timesteps, pipe.text_encoder(tokens)[0]).sample.float()
        if pipe.scheduler.config.prediction_type == "epsilon":
            # Weighted nearly as v is: a plain ε loss hardly teaches what the prompt decides at high noise.
            error = (predicted - noise) * pipe.scheduler.alphas_cumprod[timesteps].rsqrt().clamp(max=8).view(
                -1, 1, 1, 1
            )
        else:
            error = predicted - pipe.scheduler.get_velocity(clean, noise, timesteps)
        return (error.square() * (1 + 2 * masks[rows])).mean()

    networks = torch.nn.ModuleDict({"unet": pipe.unet, "text_encoder": pipe.text_encoder})
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernel's bf16 backward pass is several times slower on a CPU
        optimise(networks, loss_at, steps=steps, rate=3e-3, seed=seed, checkpoint=work / "denoiser.safetensors")
    networks.requires_grad_(False).eval()


def save_in_half_precision(pipe: StableDiffusionPipeline, out: Path) -> None:
    for network in (pipe.unet, pipe.vae, pipe.text_encoder):
        torch.nn.Module.half(network)
    pipe.save_pretrained(out)
    # transformers loads a model in the precision that its config names, and diffusers loads the others in fp32.
    pipe.text_encoder.config.dtype = torch.float32
    pipe.text_encoder.config.save_pretrained(out / "text_encoder")
