"""What only a GPU can show. Where there is one, the commands in the other tests use it too."""

import pytest
import torch

from efa_diffusers import load_demo
from efa_diffusers.attributes import RACE
from efa_diffusers.perception.scene_reader import SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from efa_diffusers.training import train
from efa_diffusers.training.settings import TrainingSettings
from tests.efa import tiny
from tests.efa.tiny import DOCTOR, assert_steers, gap, run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = torch.device("cuda")
PLACEMENTS = {
    "whole": lambda pipe: pipe.to(CUDA),
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(),
    "sequential offload": lambda pipe: pipe.enable_sequential_cpu_offload(),
    "group offload": lambda pipe: pipe.enable_group_offload(CUDA, offload_type="leaf_level"),
    "streamed group offload": lambda pipe: pipe.enable_group_offload(CUDA, offload_type="leaf_level", use_stream=True),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("method", ["adapter", "repaint"])
def test_the_built_in_model_shows_the_value_asked_for(method, placement, dtype):
    pipe, values = load_demo(dtype=dtype), list(RACE.values)
    pipe.load_efa("race", method=method)
    PLACEMENTS[placement](pipe)
    images = run(pipe, [DOCTOR] * 4, efa_attribute=values, num_inference_steps=20, output_type="pil").images
    assert SceneReader.load(DEMO_FOLDER / "efa/reader").judge(images)["race"] == values


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_an_adapter_loaded_after_placement_steers(family, placement):
    stock = tiny.stock_pipeline(family).to(dtype=torch.float16)
    PLACEMENTS[placement](stock)
    assert_steers(tiny.fair_twin(stock), stock)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_unet_follows_the_value_and_reports_its_attention(fair, mode):
    fair.to(CUDA).efa_adapter.amend(first_timestep=600)
    options = [
        {"efa_attribute": v, "efa_attention_maps": True, "num_inference_steps": 4, "efa_check": False}
        for v in RACE.values
    ]
    expected = [run(fair, **each) for each in options]
    fair.unet = torch.compile(fair.unet, mode=mode, fullgraph=True)
    for each, eager in zip(options, expected, strict=True):
        compiled = run(fair, **each)
        assert min(expected, key=lambda output: gap(compiled, output)) is eager and gap(compiled, eager) < 0.02
        torch.testing.assert_close(compiled.efa_maps[0].weights, eager.efa_maps[0].weights, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "placement", "checkpointing"),
    [(torch.float16, "whole", True), (torch.bfloat16, "whole", False), (torch.float16, "model offload", False)],
)
def test_half_precision_training_learns_to_steer(dtype, placement, checkpointing, tmp_path):
    pipe = load_demo(dtype=dtype)
    PLACEMENTS[placement](pipe)
    settings = TrainingSettings(steps=180, images=64, validation_images=16, gradient_checkpointing=checkpointing)
    assert train(pipe, [RACE], settings, out=tmp_path / "race").config.validation["hit_rate"] >= 0.85
