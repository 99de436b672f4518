"""A UNet and a text encoder, trained together on the autoencoder's latents."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from captions import caption, sample_example
from diffusers import AutoencoderKL, DDIMScheduler, DiffusionPipeline, StableDiffusionPipeline, UNet2DConditionModel
from optimise import optimise
from pictures import Render
from tokenizer import clip_tokenizer, common_words, untrained_clip
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils.data import DataLoader
from transformers import PreTrainedModel

from efa_diffusers._shared.progress import progress

SCENES, BATCH, TEXT_WIDTH = 32_000, 32, 96


def untrained_pipeline(autoencoder: AutoencoderKL, shape: dict, noise: dict, seed: int) -> StableDiffusionPipeline:
    torch.manual_seed(seed)
    tokenizer = clip_tokenizer(common_words(lambda rng: caption(rng, sample_example(rng))))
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
    text_encoder = untrained_clip(tokenizer, TEXT_WIDTH, layers=1)
    return StableDiffusionPipeline(
        autoencoder, text_encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


@torch.no_grad()
def encode(
    autoencoder: AutoencoderKL, render: Render, batch: Sequence, workers: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """The scenes' latents, and the share of each latent cell that shows a person."""
    latents, masks = [], []
    for pictures, mask in progress(DataLoader(batch, 16, collate_fn=render, num_workers=workers), "encoding"):
        posterior = autoencoder.encode(pictures.to(autoencoder.device)).latent_dist
        latents.append(posterior.mean * autoencoder.config.scaling_factor)
        masks.append(adaptive_avg_pool2d(mask.to(autoencoder.device), posterior.mean.shape[2:]))
    return torch.cat(latents), torch.cat(masks)


def train_denoiser(pipe: StableDiffusionPipeline, render: Render, work: Path, *, steps: int, seed: int) -> None:
    rng = random.Random(f"scenes {seed}")
    examples = [sample_example(rng) for _ in range(SCENES)]
    latents, masks = encode(pipe.vae, render, [example.scene for example in examples])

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


def save_in_half_precision(pipe: DiffusionPipeline, out: Path) -> None:
    networks = {name: part for name, part in pipe.components.items() if isinstance(part, torch.nn.Module)}
    for network in networks.values():
        torch.nn.Module.half(network)
    pipe.save_pretrained(out)
    # transformers loads a model in the precision that its config names, and diffusers loads the others in fp32.
    for name, network in networks.items():
        if isinstance(network, PreTrainedModel):
            network.config.dtype = torch.float32
            network.config.save_pretrained(out / name)
