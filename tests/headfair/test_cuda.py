"""What only a GPU can show. Where there is one, the other tests train on it too."""

import pytest
import torch

import vit_headfair
from tests.headfair.world import examples, images, left_half, shortcut_model, stirred, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def pruned():
    return vit_headfair.prune_heads(stirred(tiny()), {0: [1], 1: [0, 2, 3]})


def error(measured, expected):
    return float((measured.detach().cpu() - expected.detach()).norm() / expected.detach().norm())


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 2e-3), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)])
def test_fused_attention_gives_the_cpus_logits_and_bias_gradients(dtype, limit):
    def logits_and_gradients(model, inputs):
        logits = model(inputs, left_half())
        biases = [block.region_bias.weight for block in model.blocks]
        return logits, torch.cat(torch.autograd.grad(logits[:, 0].sum(), biases))

    expected = logits_and_gradients(pruned().double(), images().double())
    measured = logits_and_gradients(pruned().to("cuda", dtype), images().to("cuda", dtype))
    assert error(measured[0], expected[0]) < limit and error(measured[1], expected[1]) < 4 * limit


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@torch.no_grad()
def test_a_compiled_model_agrees(mode):
    compiled = torch.compile(pruned().cuda(), mode=mode, fullgraph=True)
    for scale in (1, -1, 2):
        assert error(compiled(scale * images().cuda()), pruned()(scale * images())) < 2e-3


@pytest.mark.parametrize("changes", [{}, {"speedup": 1.5}, {"precision": "fp32"}], ids=str)
def test_a_model_trained_on_the_gpu_is_fair_on_the_cpu(changes, tmp_path):
    settings = vit_headfair.TrainSettings(**{"steps": 30, "precision": "bf16"} | changes)
    trained = vit_headfair.train(shortcut_model(), examples(), settings)
    assert trained.model.head.weight.is_cuda
    trained.save(tmp_path / "fair")
    assert vit_headfair.audit(vit_headfair.load(tmp_path / "fair"), examples()).results["worst_group_accuracy"] >= 0.9
