"""A Flux transformer, trained by flow matching on the autoencoder's latents."""

import random
from dataclasses import dataclass
from pathlib import Path

import torch
from denoiser import encode
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, FluxPipeline, FluxTransformer2DModel
from diffusers.utils import logging
from group_captions import group_caption, sample_group_example
from group_text import POOLED_WIDTH, T5_TOKENS, TOKEN_WIDTH
from optimise import optimise
from pictures import render_groups
from torch import Tensor
from torch.nn.functional import cross_entropy

BATCH = 16
SHAPE = {"num_layers": 1, "num_single_layers": 5, "num_attention_heads": 4, "attention_head_dim": 32}
_SHIFT = 3.0  # the sky, the count and the clothes are settled at high noise, so most steps are spent there
_CAPTIONS_EACH = 2
_HEAD_ROWS = (2, 3, 4)  # of tokens


def untrained_flux(autoencoder: AutoencoderKL, text: dict, seed: int) -> FluxPipeline:
    torch.manual_seed(seed)
    half = SHAPE["attention_head_dim"] // 2
    transformer = FluxTransformer2DModel(
        in_channels=4 * autoencoder.config.latent_channels,
        joint_attention_dim=TOKEN_WIDTH,
        pooled_projection_dim=POOLED_WIDTH,
        axes_dims_rope=(0, half, half),
        **SHAPE,
    )
    for name, parameter in transformer.named_parameters():
        if ".linear." in name or name.startswith("proj_out"):  # each block starts as the identity, as in DiT
            torch.nn.init.zeros_(parameter)
        elif ".norm_" in name:  # the norms of queries and keys bound how sharp attention can be
            torch.nn.init.constant_(parameter, 1.5)
    autoencoder.register_to_config(shift_factor=0.0, _name_or_path="")  # or its folder would be saved with it
    scheduler = FlowMatchEulerDiscreteScheduler(shift=_SHIFT)
    return FluxPipeline(scheduler=scheduler, vae=autoencoder, transformer=transformer.to(autoencoder.device), **text)


@dataclass(frozen=True)
class Lessons:
    """Everything that training draws its batches from, on the device."""

    latents: Tensor
    weights: Tensor
    positions: Tensor
    tokens: Tensor
    pooled: Tensor
    """Caption i describes scene i modulo the number of scenes. The last caption is empty."""


@torch.no_grad()
def prepare_lessons(pipe: FluxPipeline, *, scenes: int, seed: int, workers: int, stated_share: float) -> Lessons:
    rng = random.Random(f"groups {seed}")
    examples = [sample_group_example(rng, stated_share) for _ in range(scenes)]
    latents, masks = encode(pipe.vae, render_groups, [example.group for example in examples], workers)
    prompts = [*(group_caption(rng, example) for example in examples * _CAPTIONS_EACH), ""]
    logging.set_verbosity_error()  # the few captions that T5 cuts short would fill the screen
    encoded = [
        pipe.encode_prompt(prompts[start : start + 512], max_sequence_length=T5_TOKENS)[:2]
        for start in range(0, len(prompts), 512)
    ]
    height, width = latents.shape[2:]
    return Lessons(
        pipe._pack_latents(latents, *latents.shape),
        pipe._pack_latents((1 + 2 * masks).expand_as(latents).contiguous(), *latents.shape),
        pipe._prepare_latent_image_ids(1, height // 2, width // 2, latents.device, latents.dtype),
        *(torch.cat(parts) for parts in zip(*encoded, strict=True)),
    )


def train_flux(
    transformer: FluxTransformer2DModel,
    lessons: Lessons,
    checkpoint: Path,
    *,
    steps: int,
    rate: float,
    seed: int,
    guidance: float = 1.0,
    head_weight: float = 1.0,
) -> None:
    """With `guidance`, one pass learns to give what classifier-free guidance at that scale would need two for.

    `head_weight` multiplies the people's extra weight around their heads. A face is so small a part of the picture that
    its skin tone otherwise stays vague.
    """
    device, scenes, empty = transformer.device, len(lessons.latents), len(lessons.pooled) - 1
    text_positions = torch.zeros(T5_TOKENS, 3, device=device)
    # Flux has no absolute positions: a token must work out its own from the text's. A probe makes it learn that early.
    rows, columns = lessons.positions[:, 1:].long().T.repeat(1, BATCH)
    grid = int(rows.max()) + 1, int(columns.max()) + 1
    emphasis = torch.tensor([head_weight if row in _HEAD_ROWS else 1.0 for row in lessons.positions[:, 1].tolist()])
    emphasis = emphasis[:, None].to(device)
    torch.manual_seed(seed)
    probe, early = torch.nn.Linear(transformer.inner_dim, sum(grid)).to(device), {}
    hook = transformer.single_transformer_blocks[0].register_forward_hook(lambda _, __, out: early.update(seen=out[1]))

    def loss_at(_: int) -> Tensor:
        captions = torch.randint(empty, (BATCH,), device=device)
        clean, weights = lessons.latents[captions % scenes], lessons.weights[captions % scenes]
        captions = captions.masked_fill(torch.rand(BATCH, device=device) < 0.1, empty)
        even = (torch.arange(BATCH, device=device) + torch.rand(BATCH, device=device)) / BATCH
        sigmas, noise = _SHIFT * even / (1 + (_SHIFT - 1) * even), torch.randn_like(clean)
        noisy = clean.lerp(noise, sigmas[:, None, None])

        def velocity(captions: Tensor) -> Tensor:
            text = lessons.tokens[captions], lessons.pooled[captions]
            return transformer(noisy, *text, sigmas, lessons.positions, text_positions).sample.float()

        predicted = velocity(captions)
        row_logits, column_logits = probe(early.pop("seen").flatten(0, 1)).float().split(grid, 1)
        if guidance == 1:
            lost = 0.05 * (cross_entropy(row_logits, rows) + cross_entropy(column_logits, columns))
        else:
            with torch.no_grad():
                unprompted = velocity(torch.full_like(captions, empty))
            predicted, lost = unprompted + (predicted - unprompted) / guidance, 0
        return ((predicted - (noise - clean)).square() * (1 + (weights - 1) * emphasis)).mean() + lost

    networks = torch.nn.ModuleList([transformer, probe]).requires_grad_()
    optimise(networks, loss_at, steps=steps, rate=rate, seed=seed, checkpoint=checkpoint, replayable=True)
    hook.remove()
    transformer.requires_grad_(False).eval()
