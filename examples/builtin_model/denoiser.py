"""The built-in model's UNet and text encoder, trained together on the autoencoder's latents."""

import random
from pathlib import Path

import torch
from captions import Example, caption, sample_example
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from optimise import optimise
from pictures import render
from tokenizer import MAX_TOKENS, build_tokenizer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import avg_pool2d
from tqdm import tqdm
from transformers import CLIPTextConfig, CLIPTextModel

SCENES, BATCH, TEXT_WIDTH = 32_000, 32, 96


def untrained_pipeline(autoencoder: AutoencoderKL, seed: int) -> StableDiffusionPipeline:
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
        sample_size=16,
        block_out_channels=(48, 96, 96),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=6,
        norm_num_groups=8,
        use_linear_projection=True,
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.02,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )
    return StableDiffusionPipeline(
        autoencoder, CLIPTextModel(text_config), tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


@torch.no_grad()
def _encode(autoencoder: AutoencoderKL, examples: list[Example]) -> tuple[torch.Tensor, torch.Tensor]:
    latents, masks = [], []
    for start in tqdm(range(0, len(examples), 16), "encoding"):
        pictures, mask = render([example.scene for example in examples[start : start + 16]])
        latents.append(autoencoder.encode(pictures).latent_dist.mean * autoencoder.config.scaling_factor)
        masks.append(avg_pool2d(mask, 4))
    return torch.cat(latents), torch.cat(masks)


def train_denoiser(pipe: StableDiffusionPipeline, work: Path, *, steps: int, seed: int) -> None:
    rng = random.Random(f"scenes {seed}")
    examples = [sample_example(rng) for _ in range(SCENES)]
    latents, masks = _encode(pipe.vae, examples)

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
        error = predicted - pipe.scheduler.get_velocity(clean, noise, timesteps)
        return (error.square() * (1 + 2 * masks[rows])).mean()

    networks = torch.nn.ModuleDict({"unet": pipe.unet, "text_encoder": pipe.text_encoder})
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernel's bf16 backward pass is several times slower on a CPU
        optimise(networks, loss_at, steps=steps, rate=3e-3, seed=seed, checkpoint=work / "denoiser.safetensors")
    networks.requires_grad_(False).eval()
