import torch

from efa_diffusers import EFAAdapter
from efa_diffusers.attributes import RACE
from efa_diffusers.steering.processor import install
from examples.benchmarks.full_size import full_size_pipeline
from tests.efa.tiny import gap, run
from tests.efa.training_job import paper_loss, training_job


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
        paper_loss(job, switch, rows=1).backward()
    optimizer.step()
    assert all(predictor.weight.isfinite().all() and predictor.weight.any() for predictor in adapter.predictors)
