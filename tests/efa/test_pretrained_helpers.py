"""The judges, segmenters and metric networks. The real ones are downloaded, and see a real photograph."""

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_image

from efa_diffusers import UserError
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.perception.choosing import DEFAULT_DETECTOR, DEFAULT_JUDGE
from efa_diffusers.perception.judges import ClassifierJudge, ImageTextModel, ZeroShotJudge, judge_prompt
from efa_diffusers.perception.segmenters import DetectAndSegment
from efa_diffusers.perception.settings import PerceptionSettings

CPU, SAM = torch.device("cpu"), PerceptionSettings.segmenter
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
