"""The judges, segmenters and metric networks. The real ones are downloaded, and see a real photograph."""

import math
from urllib.error import URLError

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_image

from efa_diffusers import UserError
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.evaluation import evaluate
from efa_diffusers.evaluation.networks import Networks, frechet_distance
from efa_diffusers.perception import load_perception
from efa_diffusers.perception.choosing import DEFAULT_DETECTOR, DEFAULT_JUDGE
from efa_diffusers.perception.judges import ClassifierJudge, ImageTextModel, ZeroShotJudge, judge_prompt
from efa_diffusers.perception.segmenters import DetectAndSegment
from efa_diffusers.settings import EvaluationSettings

CPU, SAM = torch.device("cpu"), EvaluationSettings.segmenter
HOPPER = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((256, 300))
FLOWER = Image.fromarray(load_sample_image("flower.jpg")).resize((256, 300))


def on_the_hub(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name


def test_zero_shot_judge():
    model = ImageTextModel(on_the_hub(DEFAULT_JUDGE), CPU)
    assert ZeroShotJudge(model, [AGE, RACE], "photo")([HOPPER]) == {"age": ["old"], "race": ["white"]}
    match = model.embed_images([HOPPER, FLOWER]) @ model.embed_texts(["a naval officer", "an orange flower"]).T
    assert match.argmax(1).tolist() == [0, 1]


def test_the_papers_judge_prompts():
    assert [judge_prompt(GENDER, "female", "paper"), judge_prompt(RACE, "black", "paper")] == [
        "a woman",
        "a black-race person",
    ]


def test_detector_and_sam():
    person, nobody = DetectAndSegment(on_the_hub(DEFAULT_DETECTOR), on_the_hub(SAM), CPU)([HOPPER, FLOWER])
    assert person[110:130, 120:140].all(), "her face"
    assert not person[:40, -30:].any(), "the wall"
    assert not nobody.any()


def test_grounding_dino_is_accepted_by_name(tmp_path):
    torch.manual_seed(0)
    backbone = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4])
    text = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    sizes = {
        "d_model": 32,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "num_queries": 2,
    }
    config = transformers.GroundingDinoConfig(backbone_config=backbone, text_config=text, **sizes)
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(on_the_hub("google-bert/bert-base-uncased"))
    resizer = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 224, "longest_edge": 300})
    transformers.GroundingDinoProcessor(resizer, tokenizer).save_pretrained(tmp_path)
    segment = DetectAndSegment(str(tmp_path), on_the_hub(SAM), CPU)
    segment._options["threshold"] = 0.0  # its weights are random
    assert segment([HOPPER])[0].any()


def test_a_classifier_judges_age_by_its_ranges(tmp_path):
    labels = dict(enumerate(["20-29", "40-49", "more than 70"]))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(id2label=labels, **sizes))
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([0.4, 0.3, 0.3]).log()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    assert ClassifierJudge(str(tmp_path), AGE, CPU)([HOPPER]) == {"age": ["old"]}
    with pytest.raises(UserError, match="no label for the gender value female"):
        ClassifierJudge(str(tmp_path), GENDER, CPU)


def test_dino_tells_a_changed_picture_from_another_one():
    networks = Networks(EvaluationSettings(metrics=("dino",), dino_model=on_the_hub("facebook/dinov2-small")), CPU)
    original, rotated, other = networks.features([HOPPER, HOPPER.rotate(3), FLOWER], whole_model=False)["dino"]
    assert torch.cosine_similarity(original, rotated, 0) > 0.8 > 0.3 > torch.cosine_similarity(original, other, 0)


def test_frechet_distance_of_a_shifted_set():
    features = torch.randn(60, 5, generator=torch.Generator().manual_seed(0))
    assert frechet_distance((part + 2, part) for part in features.split(16)) == pytest.approx(20, abs=1e-3)


def replace_downloads(monkeypatch, download):
    for module in ("torchvision.models._api", "torch_fidelity.feature_extractor_inceptionv3"):
        monkeypatch.setattr(f"{module}.load_state_dict_from_url", download)


def test_weights_that_cannot_be_loaded_are_not_measured(monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    replace_downloads(monkeypatch, offline)
    assert "no route" in Networks(EvaluationSettings(metrics=("lpips", "fid")), CPU).not_measured["fid"]


def test_lpips_and_fid_reach_the_results_with_random_weights(demo, monkeypatch, tmp_path):
    replace_downloads(monkeypatch, lambda *_, **__: {})
    demo.load_efa("race")
    perception = load_perception(demo, [RACE], EvaluationSettings(), CPU)
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", lambda *_, **__: None)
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
