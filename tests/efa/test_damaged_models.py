import shutil

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from efa_diffusers import EFAAdapter, UserError, load_model
from efa_diffusers.perception.scene_reader import SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from tests.loopback_hub import loopback_hub


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(DEMO_FOLDER, tmp_path / "model")


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_truncated_text_encoder_and_judge_are_named(model):
    truncate(model / "text_encoder/model.safetensors")
    with pytest.raises(UserError, match=r"weights file of .*model is truncated"):
        load_model(str(model))
    truncate(model / "efa/reader/scene_reader.safetensors")
    with pytest.raises(UserError, match=r"scene_reader\.safetensors is truncated"):
        SceneReader.load(model / "efa/reader")


def test_another_networks_weights_are_refused(model):
    save_file({"weight": torch.ones(3)}, model / "unet/diffusion_pytorch_model.safetensors")
    with pytest.raises(UserError, match="The unet weights"):
        load_model(str(model))


def test_an_offline_hub_is_not_taken_for_a_missing_file(tmp_path):
    with loopback_hub(tmp_path), pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match="cannot be reached"):
            load_model("me/model")


def test_an_adapter_needs_its_config_and_not_its_sample_sheet(model):
    truncate(model / "efa/race/samples.png")
    assert EFAAdapter.load(model / "efa/race").sample_sheet is None
    (model / "efa/race/efa_config.json").write_text("[" * 200_000)
    with pytest.raises(UserError, match="is not JSON"):
        EFAAdapter.load(model / "efa/race")
