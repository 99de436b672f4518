"""The networks behind LPIPS, FID and DINO similarity."""

import math
import os
from pathlib import Path
from urllib.error import URLError

import pytest
import torch
import torchvision
from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3
from torchmetrics.functional.image import lpips

from efa_diffusers.attributes import RACE
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.evaluation.checkpoints import read_checkpoint
from efa_diffusers.evaluation.networks import Networks, frechet_distance
from efa_diffusers.perception import load_perception
from tests.efa.test_pretrained_helpers import CPU, FLOWER, HOPPER, on_the_hub

DOWNLOAD = "efa_diffusers.evaluation.checkpoints.download_url_to_file"


@pytest.fixture(autouse=True)
def own_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture
def random_downloads(monkeypatch):
    """Each download is a file of random weights, in the old format."""

    def download(url, path):
        torch.manual_seed(0)
        if url == URL_INCEPTION_V3:
            with monkeypatch.context() as patch:
                patch.setattr(
                    "torch_fidelity.feature_extractor_inceptionv3.load_state_dict_from_url", lambda *_, **__: {}
                )
                patch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
                weights = FeatureExtractorInceptionV3("random", ["2048"]).state_dict()
        else:
            weights = torchvision.models.alexnet().features.state_dict(prefix="features.")
        torch.save(weights, path, _use_new_zipfile_serialization=False)

    monkeypatch.setattr(DOWNLOAD, download)


def test_dino_tells_a_changed_picture_from_another_one():
    networks = Networks(EvaluationSettings(metrics=("dino",), dino_model=on_the_hub("facebook/dinov2-small")), CPU)
    original, rotated, other = networks.features([HOPPER, HOPPER.rotate(3), FLOWER], whole_model=False)["dino"]
    assert torch.cosine_similarity(original, rotated, 0) > 0.8 > 0.3 > torch.cosine_similarity(original, other, 0)


def test_frechet_distance_of_a_shifted_set():
    features = torch.randn(60, 5, generator=torch.Generator().manual_seed(0))
    assert frechet_distance((part + 2, part) for part in features.split(16)) == pytest.approx(20, abs=1e-3)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_checkpoint_is_read_whole_in_either_format(tmp_path, zipped):
    table = torch.arange(12.0).view(3, 4)
    weights = {"view": table.T[1:], "whole": torch.nn.Parameter(table), "count": torch.tensor(7)}
    torch.save(weights, path := tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_checkpoint(path), weights)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(OSError, match="damaged"):
        read_checkpoint(path)


@pytest.mark.parametrize("zipped", [False, True])
def test_code_in_a_download_is_refused(tmp_path, monkeypatch, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    monkeypatch.setattr(
        DOWNLOAD, lambda _, path: torch.save({"w": MakesAFolder()}, path, _use_new_zipfile_serialization=zipped)
    )
    reasons = Networks(EvaluationSettings(metrics=("lpips", "fid")), CPU).not_measured
    assert "more than weights" in reasons["lpips"] and "more than weights" in reasons["fid"]
    assert not (tmp_path / "made").exists()


def test_weights_that_cannot_be_loaded_are_not_measured(monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(DOWNLOAD, offline)
    assert "no route" in Networks(EvaluationSettings(metrics=("lpips", "fid")), CPU).not_measured["fid"]


def test_lpips_equals_torchmetrics_own(random_downloads, monkeypatch):
    ours = Networks(EvaluationSettings(metrics=("lpips",)), CPU)
    torch.manual_seed(0)
    alexnet = torchvision.models.alexnet()
    monkeypatch.setattr(torchvision.models, "alexnet", lambda **_: alexnet)
    monkeypatch.setattr(torch, "load", lambda path, **_: read_checkpoint(Path(path)))
    images, references = torch.rand(2, 3, 3, 64, 64)
    expected = lpips.learned_perceptual_image_patch_similarity(images, references, reduction="none", normalize=True)
    measured = ours.distance_outside(images, references, torch.zeros(3, 64, 64, dtype=torch.bool))["lpips"]
    torch.testing.assert_close(measured, expected)
    assert measured.min() > 0


def test_lpips_and_fid_reach_the_results_with_random_weights(demo, random_downloads, monkeypatch, tmp_path):
    demo.load_efa("race")
    perception = load_perception(demo, [RACE], EvaluationSettings(), CPU)
    monkeypatch.setattr(
        "efa_diffusers.evaluation.summary.frechet_distance", lambda pairs: float(next(pairs)[0].shape[1])
    )
    (tmp_path / "prompts.txt").write_text("a doctor")
    settings = EvaluationSettings(
        suite=str(tmp_path / "prompts.txt"), images=4, steps=6, preservation_images=2, metrics=("lpips", "fid")
    )
    results = evaluate(demo, tmp_path, settings, perception=perception)
    assert all(
        math.isfinite(results["methods"][name]["lpips"]) and results["methods"][name]["lpips"]
        for name in ("prompt", "efa")
    )
    assert results["preservation"]["efa"]["fid"] == 2048, "Inception's features are what is compared"
