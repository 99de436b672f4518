import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import TINY, images, left_half, stirred, tiny
from vit_headfair.model.blocks import watch_attention
from vit_headfair.scoring import kl_score, mass_score

BACKBONES = [
    "vit_tiny_patch16_224",
    "deit_tiny_distilled_patch16_224",
    "vit_base_patch16_clip_224",
    "vit_small_patch14_reg4_dinov2",
    "vit_base_patch16_siglip_224",
]


@pytest.mark.parametrize("name", BACKBONES)
def test_a_wrapped_model_equals_the_stock_one_and_reloads_pruned(name, tmp_path):
    stock = stirred(tiny(name))
    keys = list(stock.state_dict())
    wrapped = vit_headfair.wrap(stock)
    assert_close(wrapped(images()), stock(images()))
    assert_close(wrapped(images(), region=left_half()), stock(images()))
    assert list(stock.state_dict()) == keys

    small = vit_headfair.prune_heads(stirred(wrapped), {0: [1, 2], 1: [0]})
    vit_headfair.save(small, tmp_path)
    assert torch.equal(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(images()), small(images()))


def test_pretrained_loads_stock_weights_with_neutral_additions():
    stock = stirred(tiny("vit_base_patch16_224"))
    source = {"state_dict": stock.state_dict(), "num_classes": 2, "input_size": (3, 32, 32)}
    model = tiny("vit_b16_headfair", pretrained=True, pretrained_cfg_overlay=source)
    assert_close(model(images()), stock(images()))
    assert timm.get_pretrained_cfg("vit_b16_headfair").hf_hub_id == "timm/vit_base_patch16_224.augreg_in21k"


def test_attention_is_equation_2_on_both_paths():
    model = stirred(tiny())
    block, tokens = model.blocks[0], torch.randn(3, 17, 32)
    in_region = torch.tensor([0] + [1, 1, 0, 0] * 4)
    q, k, v = block.attn.qkv(block.norm1(tokens)).view(3, 17, 3, 4, 8).permute(2, 0, 3, 1, 4)
    attention = (q @ k.mT / 8**0.5 + block.region_bias.weight[:, None, None] * in_region).softmax(-1)
    heads = (attention @ v) * block.attn.norm.weight[:, None, None]
    expected = tokens + block.attn.proj(heads.transpose(1, 2).flatten(2))
    expected = expected + block.mlp(block.norm2(expected))

    region = model.token_region(images(), left_half())[:, None, None]
    assert block.attn.fused_attn
    assert_close(block(tokens, region), expected)
    with watch_attention([block], lambda seen: seen) as seen:
        assert_close(block(tokens, region), expected)
    assert_close(seen[0], attention)
    assert block.attn.fused_attn


def test_scores_are_equations_1_and_4():
    region = torch.tensor([[1.0, 0, 0, 0]])
    attention = torch.tensor([[0.7, 0.1, 0.1, 0.1], [0, 1 / 3, 1 / 3, 1 / 3]])[None, :, None].expand(1, 2, 4, 4)
    assert_close(mass_score(attention, region), torch.tensor([[0.4, -1.0]]))
    reference = torch.tensor([0.01, 1.01, 1.01, 1.01])
    expected = torch.distributions.kl_divergence(*map(torch.distributions.Categorical, (attention[:, :, 0], reference)))
    assert_close(kl_score(attention, region), expected)


def test_a_given_region_overrides_the_predicted_one():
    model = stirred(tiny())
    given_region, predicted = model(images(), region=left_half()), model(images())
    model.region_predictor.logit.bias.data += 3
    assert torch.equal(model(images(), region=left_half()), given_region)
    assert not torch.allclose(model(images()), predicted)
    with pytest.raises(ValueError, match="mask in pixels"):
        model(images(), region=torch.ones(3, 4, 4))


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 1), st.sets(st.integers(0, 3), max_size=3)))
def test_pruning_equals_masking(heads):
    model = stirred(tiny(qk_norm=True))
    before, pruned = model(images()), vit_headfair.prune_heads(model, heads)
    assert_close(pruned(images()), vit_headfair.mask_heads(model, heads)(images()))
    assert [b.attn.qkv.out_features for b in pruned.blocks] == [24 * (4 - len(heads.get(i, ()))) for i in range(2)]
    assert torch.equal(model(images()), before)


def test_heads_keep_their_numbers_through_pruning():
    model = stirred(tiny())
    twice = vit_headfair.prune_heads(vit_headfair.prune_heads(model, {0: [0]}), {0: [3]})
    assert torch.equal(twice(images()), vit_headfair.prune_heads(model, {0: [0, 3]})(images()))


@pytest.mark.parametrize(
    ("heads", "cause"), [({2: [0]}, "no layer 2"), ({0: [4]}, "no head 4"), ({1: range(4)}, "at least one")]
)
def test_impossible_pruning_is_refused(heads, cause):
    with pytest.raises(UserError, match=cause):
        vit_headfair.prune_heads(tiny(), heads)


def test_other_architectures_are_refused():
    with pytest.raises(UserError, match="it is a Eva"):
        vit_headfair.wrap(timm.create_model("eva02_tiny_patch14_224", **TINY))


def test_gradient_checkpointing_saves_memory_and_changes_nothing():
    def run(enabled, function):
        model, saved = stirred(tiny()).train(), []
        model.set_grad_checkpointing(enabled)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
            output = function(model)
        output.square().sum().backward()
        return sum(saved), model.blocks[0].region_bias.weight.grad

    for function in (lambda m: m(images()), lambda m: m.forward_intermediates(images())[0]):
        (plain_size, plain), (small_size, checkpointed) = run(False, function), run(True, function)
        assert plain.any() and small_size < plain_size / 2
        assert_close(checkpointed, plain)


def test_intermediates_see_the_region():
    model = stirred(tiny())
    final, maps = model.forward_intermediates(images(), region=left_half())
    assert_close(final, model.forward_features(images(), left_half()))
    assert [m.shape for m in maps] == [(3, 32, 4, 4)] * 2


def test_the_region_follows_patch_dropout():
    model, seen = tiny(patch_drop_rate=0.5, pos_embed="none").train(), []
    model.patch_embed.proj.bias.data.zero_()
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    model(left_half()[:, None].expand(-1, 3, -1, -1).float(), region=left_half())
    tokens, region = seen
    assert torch.equal(tokens[:, 1:].any(2), region[:, 0, 0, 1:].bool())


def test_other_image_sizes():
    fixed, dynamic = stirred(tiny()), stirred(tiny(dynamic_img_size=True, dynamic_img_pad=True))
    fixed.set_input_size((48, 64))
    assert_close(fixed(images(3, 48, 64), left_half(3, 48, 64)), dynamic(images(3, 48, 64), left_half(3, 48, 64)))
    assert dynamic.patch_region(images(3, 35, 50), left_half(3, 35, 50)).shape == (3, 5, 7)


def test_the_additions_cost_under_one_percent():
    def flops(name):
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            timm.create_model(name, num_classes=2, weight_init="skip")(torch.empty(1, 3, 224, 224))
        return counter.get_total_flops()

    assert 1 < flops("vit_b16_headfair") / flops("vit_base_patch16_224") < 1.01
