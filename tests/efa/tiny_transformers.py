"""A small random pipeline of each transformer family, with text encoders of the real kinds."""

import diffusers
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.efa.tiny import text_parts

WORDS = "<pad> </s> <unk> a an photo of doctor nurse person black white asian indian male female old young blurry"
SIZE = {"height": 16, "width": 24}
ONE_BATCH = ({"guidance_scale": 4.0}, {"guidance_scale": 1.0})
TWO_PASSES = ({"true_cfg_scale": 3.0, "negative_prompt": "blurry"}, {"true_cfg_scale": 1.0})
GUIDANCE = {
    "sd3": ONE_BATCH,
    "flux": TWO_PASSES,
    "flux2": ONE_BATCH,
    "klein": ONE_BATCH,
    "pixart": ONE_BATCH,
    "sana": ONE_BATCH,
    "qwen": TWO_PASSES,
    "z": ({"guidance_scale": 4.0}, {"guidance_scale": 0.0}),
}
"""Each family's keywords for guidance on and off."""
_OWN_OPTIONS = {
    "flux2": {"text_encoder_out_layers": (1, 2)},
    "klein": {"text_encoder_out_layers": (1, 2)},
    "pixart": {"use_resolution_binning": False, "clean_caption": False},
    "sana": {"use_resolution_binning": False, "height": 32, "width": 64},
}


def options(family, guided=True):
    return SIZE | {"max_sequence_length": 16} | _OWN_OPTIONS.get(family, {}) | GUIDANCE[family][not guided]


def _tokenizer():
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS.split())}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    last = "messages[-1]['content']"
    return transformers.TokenizersBackend(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="</s>",
        unk_token="<unk>",
        model_max_length=512,
        chat_template=f"user {{{{ {last} if {last} is string else {last}[0]['text'] }}}} reply",
    )


def _t5(width=16):
    config = transformers.T5Config(vocab_size=32, d_model=width, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    return transformers.T5EncoderModel(config)


_LANGUAGE_MODEL = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 1,
}
_AUTOENCODER = {
    "block_out_channels": (4, 4),
    "norm_num_groups": 2,
    "latent_channels": 4,
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}
_HEADS = {"num_attention_heads": 2, "attention_head_dim": 8}


def _flow(vae=None, **schedule):
    vae = vae or diffusers.AutoencoderKL(**_AUTOENCODER, scaling_factor=1.5, shift_factor=0.1)
    return {"vae": vae, "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(**schedule)}


def _sd3():
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=16,
        out_channels=16,
        num_layers=3,
        joint_attention_dim=32,
        caption_projection_dim=16,
        pooled_projection_dim=32,
        pos_embed_max_size=16,
        dual_attention_layers=(0,),
        qk_norm="rms_norm",
        **_HEADS,
    )
    parts = {"transformer": transformer, "tokenizer_3": _tokenizer(), "text_encoder_3": _t5(32)}
    for suffix in ("", "_2"):
        names = (f"tokenizer{suffix}", f"text_encoder{suffix}")
        parts |= zip(names, text_parts(transformers.CLIPTextModelWithProjection), strict=True)
    vae = diffusers.AutoencoderKL(**_AUTOENCODER | {"latent_channels": 16}, scaling_factor=1.5, shift_factor=0.1)
    return "StableDiffusion3", parts | _flow(vae, shift=3.0)


def _flux():
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=2,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        guidance_embeds=True,
        axes_dims_rope=(2, 2, 4),
        **_HEADS,
    )
    parts = dict(zip(("tokenizer", "text_encoder"), text_parts(), strict=True))
    parts |= {"transformer": transformer, "tokenizer_2": _tokenizer(), "text_encoder_2": _t5()}
    return "Flux", parts | _flow(use_dynamic_shifting=True)


def _flux2(klein=False):
    transformer = diffusers.Flux2Transformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        joint_attention_dim=32,
        timestep_guidance_channels=16,
        axes_dims_rope=(2, 2, 2, 2),
        guidance_embeds=not klein,
        **_HEADS,
    )
    vae = diffusers.AutoencoderKLFlux2(**_AUTOENCODER)
    vae.bn.running_mean.normal_()
    vae.bn.running_var.uniform_(0.5, 2)
    if klein:
        encoder = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**_LANGUAGE_MODEL))
    else:
        vision = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        config = transformers.Mistral3Config(
            text_config={"model_type": "mistral"} | _LANGUAGE_MODEL, vision_config=vision | {"num_attention_heads": 2}
        )
        encoder = transformers.Mistral3ForConditionalGeneration(config)
    parts = {"transformer": transformer, "tokenizer": _tokenizer(), "text_encoder": encoder}
    return "Flux2Klein" if klein else "Flux2", parts | _flow(vae, use_dynamic_shifting=True)


def _pixart():
    transformer = diffusers.PixArtTransformer2DModel(
        sample_size=32,
        in_channels=4,
        out_channels=8,
        num_layers=3,
        caption_channels=16,
        cross_attention_dim=16,
        **_HEADS,
    )
    parts = {"transformer": transformer, "tokenizer": _tokenizer(), "text_encoder": _t5()}
    vae, scheduler = diffusers.AutoencoderKL(**_AUTOENCODER), diffusers.DPMSolverMultistepScheduler()
    return "PixArtSigma", parts | {"vae": vae, "scheduler": scheduler}


def _sana():
    transformer = diffusers.SanaTransformer2DModel(
        sample_size=16,
        in_channels=4,
        out_channels=4,
        num_layers=3,
        num_cross_attention_heads=2,
        cross_attention_head_dim=8,
        cross_attention_dim=16,
        caption_channels=16,
        qk_norm="rms_norm_across_heads",
        **_HEADS,
    )
    sides = {"block_types": "ResBlock", "block_out_channels": (8, 8), "layers_per_block": (1, 1)}
    halves = {f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in sides.items()}
    vae = diffusers.AutoencoderDC(latent_channels=4, scaling_factor=0.4, **halves)
    scheduler = diffusers.DPMSolverMultistepScheduler(
        use_flow_sigmas=True, prediction_type="flow_prediction", flow_shift=3.0
    )
    encoder = transformers.Gemma2Model(transformers.Gemma2Config(**_LANGUAGE_MODEL))
    parts = {"transformer": transformer, "tokenizer": _tokenizer(), "text_encoder": encoder}
    return "Sana", parts | {"vae": vae, "scheduler": scheduler}


def _qwen():
    transformer = diffusers.QwenImageTransformer2DModel(
        in_channels=16, out_channels=4, num_layers=2, joint_attention_dim=16, axes_dims_rope=(2, 2, 4), **_HEADS
    )
    vae = diffusers.AutoencoderKLQwenImage(
        base_dim=8,
        z_dim=4,
        dim_mult=[1, 2],
        num_res_blocks=1,
        temperal_downsample=[False],
        latents_mean=[0.1, 0.2, -0.3, 0.0],
        latents_std=[1.5, 1.0, 2.0, 0.5],
    )
    rope = {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e4}}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 16}
    config = transformers.Qwen2_5_VLConfig(text_config=_LANGUAGE_MODEL | rope, vision_config=vision)
    encoder = transformers.Qwen2_5_VLForConditionalGeneration(config)
    parts = {"transformer": transformer, "tokenizer": _tokenizer(), "text_encoder": encoder}
    return "QwenImage", parts | _flow(vae, use_dynamic_shifting=True)


def _z():
    transformer = diffusers.ZImageTransformer2DModel(
        in_channels=4,
        dim=16,
        n_layers=1,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=16,
        axes_dims=[2, 2, 4],
        axes_lens=[128, 32, 32],
    )
    for token in (transformer.x_pad_token, transformer.cap_pad_token):
        torch.nn.init.normal_(token)
    encoder = transformers.Qwen3Model(transformers.Qwen3Config(**_LANGUAGE_MODEL))
    return "ZImage", {"transformer": transformer, "tokenizer": _tokenizer(), "text_encoder": encoder} | _flow(shift=3.0)


_BUILDERS = {
    "sd3": _sd3,
    "flux": _flux,
    "flux2": _flux2,
    "klein": lambda: _flux2(klein=True),
    "pixart": _pixart,
    "sana": _sana,
    "qwen": _qwen,
    "z": _z,
}
FAMILIES = list(_BUILDERS)


def stock_pipeline(family, task=""):
    torch.manual_seed(0)
    name, parts = _BUILDERS[family]()
    for part in parts.values():
        if isinstance(part, torch.nn.Module):
            part.eval()
    pipe = getattr(diffusers, f"{name}{task}Pipeline")(**parts)
    pipe.set_progress_bar_config(disable=True)
    return pipe
