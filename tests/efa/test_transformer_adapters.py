"""Adapters on PixArt and Sana, which have cross-attention, and on SD3 and Flux, which have joint attention."""

import diffusers
import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.functional import conv2d, silu

from efa_diffusers import EFAAdapter, UserError, make_fair
from efa_diffusers.attributes import GENDER, RACE
from efa_diffusers.hosts import host_of
from efa_diffusers.planning.call import Call
from efa_diffusers.steering.batch import ChoiceEncoder, build_steering
from efa_diffusers.steering.passes import Passes
from efa_diffusers.steering.processor import install
from tests.efa import tiny
from tests.efa.tiny import DOCTOR, assert_steers, gap, run, seeded
from tests.efa.tiny_transformers import options, stock_pipeline

each_family = pytest.mark.parametrize("family", ["pixart", "sana", "sd3", "flux"])
CHOICES = [{"gender": "male", "race": "asian"}, {}, {"race": "black"}]


def denoiser_calls(fair, **keywords):
    """The inputs and the output of each call of the denoiser."""
    calls, call = [], Call(fair, (), {"prompt": DOCTOR, "num_inference_steps": 1, "generator": seeded()} | keywords)
    Passes(host_of(fair), call, lambda _step, _place, *seen: calls.append(seen)).first()
    return calls


def rotate(x, angles):
    cos, sin = angles
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


def transcription(family, attn, predictor, z, text, bias, angles, grid, attributes):
    """The image's rows of softmax([S, AP(z)]) · [V, Vₐ] for one image, with the whole matrix S = QKᵀ/√d built."""

    def heads(x, norm=None):
        x = norm(x) if family == "sana" and norm else x  # Sana's norm spans the heads
        x = x.unflatten(-1, (attn.heads, -1)).transpose(0, 1)
        return norm(x) if family != "sana" and norm else x

    joint, positions = family in ("sd3", "flux"), grid[0] * grid[1]
    source = z if joint else text
    q, k, v = heads(attn.to_q(z), attn.norm_q), heads(attn.to_k(source), attn.norm_k), heads(attn.to_v(source))
    if joint and text is not None:
        k = torch.cat([heads(attn.add_k_proj(text), attn.norm_added_k), k], 1)
        v = torch.cat([heads(attn.add_v_proj(text)), v], 1)
    q = q[:, -positions:]
    if angles is not None:
        q, k = rotate(q, [part[-positions:] for part in angles]), rotate(k, angles)
    own = q @ k.mT / q.shape[-1] ** 0.5 + bias
    x = z[-positions:].T.reshape(1, -1, *grid)
    for layer in predictor.trunk:
        x = silu(conv2d(x, layer.weight, layer.bias, padding="same"))
    logits, values = [own], [v]
    for index, (count, tokens) in attributes.items():
        predicted = (predictor.weight[index] @ x[0].flatten(1) + predictor.bias[index, ..., None])[:, :count].mT
        logits.append(predicted + own.logsumexp(-1, keepdim=True) * joint)
        values.append(heads(predictor.value[index, :count] if joint else attn.to_v(tokens)))
    output = (torch.cat(logits, -1).softmax(-1) @ torch.cat(values, 1)).transpose(0, 1).flatten(1)
    return attn.to_out[0](output) if hasattr(attn, "to_out") else output


@each_family
@torch.no_grad()
def test_each_layer_equals_the_formula(family):
    host = host_of(fair := make_fair(stock_pipeline(family)))
    for name, weight in fair.transformer.named_parameters():
        if ".norm_" in name:
            weight.uniform_(0.5, 3)
    adapter, seen = tiny.live_adapter(fair, (GENDER, RACE)), []
    config, encoder = adapter.config, ChoiceEncoder(fair, adapter.config)
    inputs = denoiser_calls(fair, num_images_per_prompt=3, **options(family))[0][0]
    layers = [fair.transformer.get_submodule(layer.name) for layer in config.layers]
    for attn in layers:
        attn.register_forward_hook(lambda _, *call: seen.append(call), with_kwargs=True)
    with install(fair, adapter, build_steering(encoder, CHOICES)):
        host.run(inputs)

    def attribute(choice, axis):
        index = config.values.index((axis, choice[axis]))
        if config.layers[0].joint:
            return index, (config.token_counts[index], None)
        whole = "an asian male person" if len(choice) > 1 else config.prompts[index]
        own, summary = (host.encode(prompt) for prompt in (config.prompts[index], whole))
        tokens = torch.cat([own["tokens"][own["mask"] > 0][:-1], summary["tokens"][summary["mask"] > 0][-1:]])
        tokens = fair.transformer.caption_projection(tokens)
        return index, (len(tokens), fair.transformer.caption_norm(tokens) if family == "sana" else tokens)

    grid = {"sana": (16, 32)}.get(family, (4, 6))
    for attn, predictor, (args, kwargs, output) in zip(layers, adapter.predictors, seen, strict=True):
        z, output = args[0] if args else kwargs["hidden_states"], output[0] if isinstance(output, tuple) else output
        text, mask, angles = (
            kwargs.get(name) for name in ("encoder_hidden_states", "attention_mask", "image_rotary_emb")
        )
        for row, choice in enumerate([{}] * (len(z) - 3) + CHOICES):
            attributes = dict(attribute(choice, axis) for axis in choice)
            own_text, bias = None if text is None else text[row], 0 if mask is None else mask[row]
            expected = transcription(family, attn, predictor, z[row], own_text, bias, angles, grid, attributes)
            torch.testing.assert_close(output[row, -len(expected) :], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("guided", [True, False])
@each_family
def test_a_saved_adapter_steers_and_maps(family, guided, tmp_path):
    stock, keywords = stock_pipeline(family), options(family, guided) | {"num_images_per_prompt": 2}
    fair = tiny.fair_twin(stock)
    expected = assert_steers(fair, stock, efa={"efa_attention_maps": True}, **keywords)
    assert expected.efa_maps[0].weights.shape[1:] == {"sana": (16, 32)}.get(family, (4, 6))
    fair.efa_adapter.save(tmp_path)
    fair.load_efa(tmp_path)
    assert gap(run(fair, **keywords), expected) == 0


@each_family
def test_only_conditional_rows_and_passes_are_steered(family):
    fair = make_fair(stock_pipeline(family))
    adapter, keywords = tiny.live_adapter(fair), options(family) | {"num_inference_steps": 2}
    with install(fair, adapter, build_steering(ChoiceEncoder(fair, adapter.config), [{"race": "black"}])):
        calls = denoiser_calls(fair, **keywords)
    with torch.no_grad():
        steered = [(output != host_of(fair).run(inputs)).flatten(1).any(1) for inputs, output in calls]
    assert torch.cat(steered).tolist() == ([True, False] if family == "flux" else [False, True]) * 2


@each_family
def test_the_schedule_is_known_beforehand_and_the_adapter_waits_for_its_start(family):
    fair, keywords = tiny.fair_twin(stock_pipeline(family)), options(family) | {"num_inference_steps": 6}
    host, outputs = host_of(fair), []
    fair.efa_adapter.amend(first_signal=0.05)
    with host.denoiser.register_forward_hook(lambda _, args, output: outputs.append(output[0])):
        run(fair, efa_check=False, **keywords)
        run(fair, efa_scale=0, **keywords)
    assert host.timesteps(Call(fair, (DOCTOR,), keywords)) == pytest.approx(fair.scheduler.timesteps.tolist())
    same = list(map(torch.equal, outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :], strict=True))
    assert same[0] and not same[-1]


@each_family
def test_gradients_reach_every_parameter_with_and_without_checkpointing(family):
    host = host_of(fair := make_fair(stock_pipeline(family)))
    adapter, gradients = tiny.live_adapter(fair).requires_grad_(True).train(), []
    inputs = denoiser_calls(fair, **options(family, guided=False))[0][0]
    for _ in range(2):
        with install(fair, adapter, build_steering(ChoiceEncoder(fair, adapter.config), [{"race": "black"}])):
            gradients.append(torch.autograd.grad(host.run(inputs).square().mean(), list(adapter.parameters())))
        fair.transformer.enable_gradient_checkpointing()
    assert all(gradient.any() for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("family", ["pixart", "flux"])
def test_fused_projections_and_compilation_change_nothing(family):
    fair, keywords, counter = tiny.fair_twin(stock_pipeline(family)), options(family, guided=False), CompileCounter()
    expected = [run(fair, efa_attribute=value, **keywords) for value in ("black", "asian")]
    fair.transformer.fuse_qkv_projections()
    if family == "flux":
        fair.transformer.compile(backend=counter, fullgraph=True)
    else:
        fair.transformer = torch.compile(fair.transformer, backend=counter, fullgraph=True)
    for value, image in zip(("black", "asian"), expected, strict=True):
        assert gap(run(fair, efa_attribute=value, **keywords), image) < 1e-4
    assert counter.frame_count == 1


def test_a_cache_works_with_an_adapter():
    stock = stock_pipeline("flux")
    stock.transformer.enable_cache(diffusers.FirstBlockCacheConfig(threshold=10))
    assert_steers(tiny.fair_twin(stock), stock, **options("flux"))


@pytest.mark.parametrize("family", ["flux2", "qwen", "z"])
def test_families_without_adapters_say_so(family):
    with pytest.raises(UserError, match="Repainting steers them"):
        EFAAdapter.for_pipeline(stock_pipeline(family), [RACE])
