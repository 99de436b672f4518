"""EFA beside diffusers' other features."""

from functools import partial

import accelerate
import diffusers
import pytest
import torch
from diffusers.models.attention_processor import IPAdapterAttnProcessor2_0
from peft import LoraConfig, get_peft_model_state_dict
from torch._dynamo.testing import CompileCounter

from efa_diffusers import fair_class, make_fair
from efa_diffusers.hosts import host_of
from tests.efa import tiny
from tests.efa.tiny import assert_steers, gap, run


def lora_weights():
    donor = tiny.stock_pipeline()
    donor.unet.add_adapter(
        LoraConfig(r=2, lora_alpha=2, target_modules=["to_q", "to_k", "to_v", "to_out.0"], init_lora_weights=False)
    )
    donor.text_encoder.add_adapter(
        LoraConfig(r=2, lora_alpha=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    )
    parts = {"unet": donor.unet, "text_encoder": donor.text_encoder}
    return {
        f"{part}.{name}": value
        for part, model in parts.items()
        for name, value in get_peft_model_state_dict(model).items()
    }


def test_lora_load_scale_fuse_unload(stock, fair):
    without, identity = run(fair), host_of(fair).fingerprint()
    fair.load_lora_weights(lora_weights(), adapter_name="style")
    assert gap(assert_steers(fair, stock), without) > 1e-3
    assert gap(run(fair, cross_attention_kwargs={"scale": 0.0}), without) < 1e-3
    half = assert_steers(fair, stock, cross_attention_kwargs={"scale": 0.5})
    fair.fuse_lora(lora_scale=0.5)
    assert gap(run(fair), half) < 1e-3
    assert host_of(fair).fingerprint() == identity
    fair.unfuse_lora()
    fair.unload_lora_weights()
    assert gap(run(fair), without) < 1e-3


def load_ip_adapter(pipe):
    torch.manual_seed(2)
    projection = {
        "proj.weight": torch.randn(64, 8),
        "proj.bias": torch.zeros(64),
        "norm.weight": torch.ones(16),
        "norm.bias": torch.zeros(16),
    }
    layers, attention = host_of(pipe).attention_layers(), {}
    for index, name in enumerate(n.removesuffix(".processor") for n in pipe.unet.attn_processors if "attn2" in n):
        attention |= {f"{2 * index + 1}.to_{x}_ip.weight": torch.randn(layers[name].channels, 16) / 4 for x in "kv"}
    pipe.load_ip_adapter({"image_proj": projection, "ip_adapter": attention}, "", "", image_encoder_folder=None)
    return {"ip_adapter_image_embeds": [torch.randn(2, 1, 8)]}


def test_ip_adapter(stock, fair):
    without = run(fair, efa_attribute="black")
    options = load_ip_adapter(fair)
    assert "IP-Adapter" in run(fair, **options).efa[0].reason
    assert gap(assert_steers(fair, stock, efa={"efa_attribute": "black"}, **options), without) > 1e-3
    pag = fair_class(diffusers.StableDiffusionPAGPipeline).from_pipe(fair)
    assert gap(run(pag, efa_attribute="black", **options), run(pag, **options)) > 1e-3
    assert type(fair.unet.get_submodule(fair.efa_adapter.config.layers[0].name).processor) is IPAdapterAttnProcessor2_0

    def switch_off(pipe, step, timestep, tensors):
        pipe.set_ip_adapter_scale(0.0)
        return tensors

    run(fair, efa_attribute="black", callback_on_step_end=switch_off, **options)
    assert gap(run(fair, efa_attribute="black", **options), without) < 1e-3
    fair.unload_ip_adapter()
    assert gap(run(fair, efa_attribute="black"), without) == 0


FEATURES = {
    "slicing": lambda pipe: pipe.enable_attention_slicing(1),
    "fused": lambda pipe: pipe.fuse_qkv_projections(),
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(device="cpu"),
    "sequential offload": lambda pipe: [
        accelerate.cpu_offload(m, torch.device("cpu")) for m in (pipe.unet, pipe.text_encoder, pipe.vae)
    ],
    "group offload": lambda pipe: pipe.enable_group_offload(torch.device("cpu"), offload_type="leaf_level"),
    "channels last": lambda pipe: pipe.unet.to(memory_format=torch.channels_last),
}


@pytest.mark.filterwarnings("error:.*another checkpoint")
@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_does_not_change_the_steered_image(stock, fair, feature):
    expected, adapter = run(fair), fair.efa_adapter
    FEATURES[feature](stock)
    assert gap(assert_steers(fair, stock), expected) < 1e-3
    late = make_fair(stock)
    late.load_efa(adapter)
    assert gap(run(late), expected) < 1e-3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(stock, fair, dtype):
    identity, steered, plain = host_of(fair).fingerprint(), run(fair).images, run(stock).images
    fair.to(dtype=dtype)
    half = assert_steers(fair, stock).images
    assert abs(half - steered).mean() < abs(half - plain).mean() / 2
    assert host_of(fair).fingerprint() == identity


def test_compiled_unet_does_not_recompile_for_other_values(stock, fair):
    fair.efa_adapter.amend(first_timestep=250)  # between the two steps
    values = ["white", "black", "asian"]
    run = partial(tiny.run, efa_check=False)
    expected, counter = [run(fair, efa_attribute=value) for value in values], CompileCounter()
    fair.unet = torch.compile(fair.unet, backend=counter, fullgraph=True)
    outputs = [run(fair, efa_attribute=value) for value in values]
    run(fair, efa_scale=0.5)
    assert counter.frame_count == 1
    assert max(map(gap, outputs, expected, strict=True)) < 1e-4
    assert gap(run(fair, efa_scale=0), tiny.run(stock)) < 1e-4
    assert gap(run(fair, efa_attribute="white"), expected[0]) < 1e-4
    assert counter.frame_count == 2


@pytest.mark.parametrize("scheduler", [diffusers.DDIMScheduler, diffusers.EulerDiscreteScheduler])
def test_steering_waits_for_the_adapters_first_timestep(stock, scheduler):
    stock.scheduler = scheduler.from_config(stock.scheduler.config)
    fair = tiny.fair_twin(stock)
    fair.efa_adapter.amend(first_timestep=700)

    def path(pipe, **efa):
        latents = []
        run(
            pipe,
            num_inference_steps=4,
            callback_on_step_end=lambda *step: latents.append(step[-1]["latents"]) or {},
            **efa,
        )
        return latents

    assert list(map(torch.equal, path(fair, efa_check=False), path(stock), strict=True)) == [True, False, False, False]
    assert not stock.unet._forward_pre_hooks
