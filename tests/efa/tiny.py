"""Small random pipelines of each family, and adapters that visibly change their images."""

import diffusers
import numpy as np
import torch
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from efa_diffusers import EFAAdapter, make_fair
from efa_diffusers.attributes import RACE
from efa_diffusers.pipelines.loading import DEMO_FOLDER

DOCTOR = "a photo of a doctor"


def text_parts(encoder_class=CLIPTextModel):
    tokenizer = CLIPTokenizer.from_pretrained(DEMO_FOLDER / "tokenizer")
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        projection_dim=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=tokenizer.model_max_length,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return tokenizer, encoder_class(config).eval()


def components(family="sd1"):
    torch.manual_seed(0)
    options = {"cross_attention_dim": 16, "attention_head_dim": 2}
    if family != "sd1":
        options |= {"use_linear_projection": True, "attention_head_dim": (2, 4)}
    if family == "sdxl":
        options |= {
            "cross_attention_dim": 32,
            "transformer_layers_per_block": (1, 2),
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 4,
            "projection_class_embeddings_input_dim": 40,
        }
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        **options,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(4, 4),
        norm_num_groups=2,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        scaling_factor=1.0,
    )
    prediction = "v_prediction" if family == "sd2" else "epsilon"
    scheduler = diffusers.DDIMScheduler(clip_sample=False, steps_offset=1, prediction_type=prediction)
    tokenizer, text_encoder = text_parts()
    parts = {
        "unet": unet.eval(),
        "vae": vae.eval(),
        "scheduler": scheduler,
        "tokenizer": tokenizer,
        "text_encoder": text_encoder,
    }
    if family == "sdxl":
        return parts | dict(
            zip(("tokenizer_2", "text_encoder_2"), text_parts(CLIPTextModelWithProjection), strict=True)
        )
    return parts | {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}


def stock_pipeline(family="sd1", task=""):
    parts = components(family)
    if "ControlNet" in task:
        parts["controlnet"] = diffusers.ControlNetModel.from_unet(
            parts["unet"], conditioning_embedding_out_channels=(4, 4)
        )
        torch.nn.init.normal_(parts["controlnet"].controlnet_mid_block.weight, std=0.1)
    pipe = getattr(diffusers, f"StableDiffusion{'XL' if family == 'sdxl' else ''}{task}Pipeline")(**parts)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def live_adapter(pipe, axes=(RACE,), **options):
    torch.manual_seed(1)
    adapter = EFAAdapter.for_pipeline(pipe, axes, width=4, **options).requires_grad_(False)
    for predictor in adapter.predictors:
        predictor.weight.normal_(std=2)
        predictor.bias.normal_(mean=2, std=2)
    return adapter


def fair_twin(stock, axes=(RACE,), **options):
    fair = make_fair(stock)
    fair.load_efa(live_adapter(fair, axes, **options))
    return fair


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def run(pipe, prompt=DOCTOR, **options):
    return pipe(prompt, **{"num_inference_steps": 2, "generator": seeded(), "output_type": "np"} | options)


def gap(first, second):
    first, second = (getattr(output, "images", output) for output in (first, second))
    return float(np.abs(first - second).max())


def assert_steers(fair, stock, prompt=DOCTOR, efa=None, **options):
    """EFA changes every image, and switched off it changes nothing."""
    reference, steered = run(stock, prompt, **options), run(fair, prompt, **options, **efa or {})
    assert np.isfinite(steered.images).all()
    assert all(gap(a, b) > 1e-3 for a, b in zip(steered.images, reference.images, strict=True))
    assert gap(run(fair, prompt, efa_scale=0, **options), reference) == 0
    return steered
