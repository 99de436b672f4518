import pytest
import torch
from diffusers.models import attention_processor as processors
from torch.nn.functional import conv2d, silu

from efa_diffusers import EFAAttnProcessor, UserError
from efa_diffusers.attributes import GENDER, RACE, Axis
from efa_diffusers.steering.batch import ChoiceEncoder, build_steering
from efa_diffusers.steering.processor import Switch
from tests.efa import tiny

HEIGHT, WIDTH = 3, 5
GLASSES = Axis(name="glasses", values={"with": "{person} with thick glasses", "without": "{person}"})


def paper_formula(attn, predictor, z, text, attributes, text_bias):
    """softmax([QKᵀ/√d, AP(z)]) · [V, Vₐ] for one image, a head at a time. `attributes` maps values to embeddings."""
    x = z.T.reshape(1, -1, HEIGHT, WIDTH)
    for layer in predictor.trunk:
        x = silu(conv2d(x, layer.weight, layer.bias, padding=layer.weight.shape[-1] // 2))
    d, outputs = attn.inner_dim // attn.heads, []
    for head in range(attn.heads):
        part = slice(head * d, (head + 1) * d)
        logits = [attn.to_q(z)[:, part] @ attn.to_k(text)[:, part].T / d**0.5 + text_bias]
        values = [attn.to_v(text)[:, part]]
        for value, tokens in attributes.items():
            weight, bias = predictor.weight[value, head, : len(tokens)], predictor.bias[value, head, : len(tokens)]
            logits.append(conv2d(x, weight[..., None, None], bias)[0].flatten(1).T)
            values.append(attn.to_v(tokens)[:, part])
        outputs.append(torch.cat(logits, 1).softmax(1) @ torch.cat(values))
    return attn.to_out[0](torch.cat(outputs, 1))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ["AttnProcessor2_0", "AttnProcessor", "FusedAttnProcessor2_0", "SlicedAttnProcessor"])
@torch.no_grad()
def test_processor_equals_the_papers_formula(stock, kind, masked):
    adapter = tiny.live_adapter(stock, (GENDER, GLASSES))
    config, predictor = adapter.config, adapter.predictors[0]
    assert len(set(config.token_counts)) > 1, "padding must be exercised"
    attn = stock.unet.get_submodule(config.layers[0].name)
    attn.fuse_projections()
    choices = [{"gender": "male", "glasses": "with"}, {}, {"glasses": "without"}]
    switch = Switch()
    switch.steering = build_steering(ChoiceEncoder(stock, config), choices)
    processor = EFAAttnProcessor(getattr(processors, kind)(*[1][: "Sliced" in kind]), predictor, switch)
    processor.grid = (HEIGHT, WIDTH)
    z, text = torch.randn(6, HEIGHT * WIDTH, attn.query_dim), torch.randn(6, 7, attn.cross_attention_dim)
    bias = (torch.rand(6, 1, 7) < 0.3) * -10_000.0 * masked

    def embed(prompt):
        return stock.encode_prompt(prompt, "cpu", 1, False)[0][0, : len(stock.tokenizer(prompt).input_ids)]

    output = processor(attn, z, text, bias if masked else None)

    for row, choice in enumerate([{}, {}, {}, *choices]):
        indices = [config.values.index(pair) for pair in choice.items()]
        attributes = {index: embed(config.prompts[index]) for index in indices}
        if len(choice) > 1:
            summary = embed("a male person with thick glasses")[-1:]
            attributes = {index: torch.cat([tokens[:-1], summary]) for index, tokens in attributes.items()}
        expected = paper_formula(attn, predictor, z[row], text[row], attributes, bias[row])
        torch.testing.assert_close(output[row], expected, atol=1e-5, rtol=1e-4)


def test_default_layers_are_the_lowest_resolution_up_block_with_cross_attention(demo):
    names = [layer.name for layer in tiny.live_adapter(demo).config.layers]
    assert names == [f"up_blocks.1.attentions.{index}.transformer_blocks.0.attn2" for index in range(2)]


def test_blocks_match_whole_components(stock):
    assert len(tiny.live_adapter(stock, blocks=["mid_block", "up_blocks.0"]).config.layers) == 3
    with pytest.raises(UserError, match=r"These blocks do: .*up_blocks\.0"):
        tiny.live_adapter(stock, blocks=["up_block"])


def test_a_processor_that_cannot_be_wrapped_exactly_is_refused(fair):
    class Custom(processors.AttnProcessor2_0):
        pass

    fair.unet.get_submodule(fair.efa_adapter.config.layers[-1].name).set_processor(Custom())
    before = fair.unet.attn_processors
    with pytest.raises(UserError, match="cannot wrap the Custom"):
        tiny.run(fair)
    with pytest.raises(UserError, match="cannot wrap the Custom"):
        fair.load_efa(fair.efa_adapter)
    assert fair.unet.attn_processors == before


def test_an_adapter_can_steer_both_halves_of_guidance(stock):
    both, conditional = tiny.fair_twin(stock, (RACE,), steers="both"), tiny.fair_twin(stock)
    assert tiny.gap(tiny.run(both), tiny.run(conditional)) > 1e-3
    assert tiny.gap(tiny.run(both, guidance_scale=1), tiny.run(conditional, guidance_scale=1)) == 0
