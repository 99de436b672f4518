import torch

from efa_diffusers import EFAAdapter
from efa_diffusers.attributes import RACE
from efa_diffusers.perception.choosing import DEFAULT_DETECTOR, DEFAULT_JUDGE
from efa_diffusers.steering.processor import install
from examples.benchmarks.efa_full_size_repainting import show_a_photograph
from examples.benchmarks.full_size import full_size_pipeline
from tests.efa.test_pretrained_helpers import SAM, on_the_hub
from tests.efa.tiny import gap, run
from tests.efa.training_job import paper_backward, training_job


def test_stable_diffusion_15_loads_an_adapter_generates_and_trains(tmp_path):
    pipe = full_size_pipeline("sd15")
    assert sum(parameter.numel() for parameter in pipe.unet.parameters()) == 859_520_964
    EFAAdapter.for_pipeline(pipe, [RACE]).save(tmp_path)
    pipe.load_efa(tmp_path)
    adapter, options = pipe.efa_adapter, {"height": 128, "width": 64, "num_inference_steps": 1}
    assert [(layer.name[:11], layer.channels, layer.heads) for layer in adapter.config.layers] == [
        ("up_blocks.1", 1280, 8)
    ] * 3
    assert gap(run(pipe, **options), run(pipe, efa_scale=0, **options)) > 1e-4

    job = training_job(pipe, adapter.requires_grad_(True), tmp_path, size=128)
    optimizer = torch.optim.AdamW(adapter.parameters())
    with install(pipe, adapter.train()) as switch:
        paper_backward(job, switch, rows=1)
    optimizer.step()
    assert all(predictor.weight.isfinite().all() and predictor.weight.any() for predictor in adapter.predictors)


def test_stable_diffusion_15_repaints_with_the_default_judge_and_segmenter():
    for name in (DEFAULT_JUDGE, DEFAULT_DETECTOR, SAM):
        on_the_hub(name)
    pipe, options = full_size_pipeline("sd15"), {"height": 128, "width": 128, "num_inference_steps": 1}
    pipe.load_efa("age")
    with show_a_photograph(pipe):
        kept, missed = (run(pipe, efa_attribute=value, **options) for value in ("old", "young"))
        assert gap(kept, run(pipe, efa_scale=0, **options)) == 0 < gap(missed, kept)
    assert kept.efa[0].seen == missed.efa[0].seen == {"age": "old"} and "missed" in missed.efa[0].reason
