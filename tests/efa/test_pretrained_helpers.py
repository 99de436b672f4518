"""The judges and segmenters. The real ones are downloaded, and see a real photograph."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_image

from efa_diffusers import UserError
from efa_diffusers.attributes import AGE, GENDER, RACE, Axis
from efa_diffusers.perception.choosing import DEFAULT_DETECTOR, DEFAULT_JUDGE
from efa_diffusers.perception.crops import person_crop
from efa_diffusers.perception.judges import ClassifierJudge, ImageTextModel, ZeroShotJudge, likeliest
from efa_diffusers.perception.labels import is_sure
from efa_diffusers.perception.segmenters import DetectAndSegment, number_people
from efa_diffusers.perception.settings import PerceptionSettings
from efa_diffusers.perception.wording import wording

CPU, SAM = torch.device("cpu"), PerceptionSettings.segmenter
HOPPER_FILE = get_sample_data("grace_hopper.jpg", asfileobj=False)
HOPPER = Image.open(HOPPER_FILE).resize((256, 300))
FLOWER = Image.fromarray(load_sample_image("flower.jpg")).resize((256, 300))


def on_the_hub(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name


@pytest.fixture(scope="module")
def siglip():
    return ImageTextModel(on_the_hub(DEFAULT_JUDGE), CPU)


@pytest.fixture(scope="module")
def segment():
    return DetectAndSegment(on_the_hub(DEFAULT_DETECTOR), on_the_hub(SAM), CPU)


def test_zero_shot_judge(siglip):
    hat = Axis(name="hat", values={"cap": "{person} in a Peaked Cap", "none": "bareheaded {person}"})
    labels = ZeroShotJudge(siglip, [AGE, RACE, hat], "photo")([HOPPER, FLOWER.convert("L")])
    assert {axis: column[0] for axis, column in labels.items()} == {"age": "old", "race": "white", "hat": "cap"}
    assert is_sure(labels["age"][0]) and labels["age"][0].confidence < 1
    match = siglip.embed_images([HOPPER, FLOWER]) @ siglip.embed_texts(["a naval officer", "an orange flower"]).T
    assert match.argmax(1).tolist() == [0, 1]


def test_an_own_axis_sees_what_the_crop_leaves_out(siglip):
    picture = Image.new("RGB", (400, 800), "white")
    picture.paste(HOPPER.resize((128, 150)), (136, 20))
    picture.paste(FLOWER.resize((140, 164)), (130, 400))
    mask = torch.zeros(800, 400, dtype=torch.bool)
    mask[20:600, 130:270] = True
    holding = Axis(name="holding", values={"flower": "{person} with an orange flower", "book": "{person} with a book"})
    judge, crop = ZeroShotJudge(siglip, [GENDER, holding], "photo"), person_crop(picture, mask)
    labels = judge([crop, Image.fromarray(np.asarray(crop))])
    assert labels["gender"][0].confidence == pytest.approx(labels["gender"][1].confidence, abs=1e-4)
    assert labels["holding"][0] == "flower"
    assert labels["holding"][1] == "book" or labels["holding"][1].confidence < labels["holding"][0].confidence - 0.1


def test_only_the_image_tower_goes_to_the_device_and_in_half_precision():
    model = ImageTextModel(on_the_hub(DEFAULT_JUDGE), torch.device("meta"))
    segment = DetectAndSegment(on_the_hub(DEFAULT_DETECTOR), on_the_hub(SAM), torch.device("meta"))
    networks = model._model, segment._detect._model, segment._outline._model
    moved = sum(weight.nbytes for network in networks for weight in network.state_dict().values() if weight.is_meta)
    assert 300 < moved / 2**20 < 330
    assert model.embed_texts(["a person"]).norm() == pytest.approx(1)


def test_loading_and_running_are_silent_and_leave_the_random_state_alone():
    code = f"""
import sys, torch
from PIL import Image
from efa_diffusers.attributes import GENDER
from efa_diffusers.perception.judges import ImageTextModel, ZeroShotJudge
from efa_diffusers.perception.segmenters import DetectAndSegment
torch.load, state, cpu, images = None, torch.get_rng_state(), torch.device("cpu"), [Image.open(sys.argv[1])]
ZeroShotJudge(ImageTextModel({on_the_hub(DEFAULT_JUDGE)!r}, cpu), [GENDER], "photo")(images)
assert DetectAndSegment({on_the_hub(DEFAULT_DETECTOR)!r}, {on_the_hub(SAM)!r}, cpu)(images).any()
assert torch.equal(state, torch.get_rng_state())
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TQDM_")}
    done = subprocess.run([sys.executable, "-c", code, HOPPER_FILE], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_threads_take_turns_and_batches_are_bounded(siglip):
    tower, images = siglip._model.vision_model, [HOPPER.rotate(20 * turn) for turn in range(11)]
    alone, calls = siglip.embed_images(images[-2:]), []
    with (
        tower.embeddings.register_forward_pre_hook(lambda _, inputs: calls.append(len(inputs[0]))),
        tower.register_forward_hook(lambda *_: calls.append("done")),
        ThreadPoolExecutor(2) as pool,
    ):
        many, few = pool.map(siglip.embed_images, [images[2:], images[-2:]])
    assert calls[1::2] == ["done"] * 3 and sorted(calls[::2]) == [1, 2, 8]
    torch.testing.assert_close([many[-2:], few], [alone, alone], atol=1e-4, rtol=0)


def test_wording():
    assert wording(GENDER, "paper").texts == [["a woman"], ["a man"]]
    assert wording(RACE, "paper").texts[1] == ["a black-race person"]
    own_words = Axis(name="age", values={"young": "young {person}", "old": "elderly {person}"})
    assert wording(own_words, "photo").texts == [["a photo of a young person"], ["a photo of an elderly person"]]
    two_races = Axis(name="race", values={"black": "black {person}", "white": "white {person}"})
    white, black, *others = wording(RACE, "photo").texts
    assert wording(two_races, "photo").texts == [black, white, *others]


def test_none_of_these_takes_confidence_away_but_is_never_the_label():
    (label,) = likeliest(torch.tensor([[0.1, 0.2, 0.7]]), GENDER)
    assert (label, label.confidence) == ("male", pytest.approx(0.2))


def test_detector_and_sam(segment):
    person, nobody = segment([HOPPER, FLOWER])
    assert (person[110:130, 120:140] == 1).all(), "her face"
    assert not person[:40, -30:].any(), "the wall"
    assert not nobody.any() and nobody.dtype == person.dtype == torch.long


def test_people_are_numbered_from_the_largest(segment):
    two = Image.new("RGBA", (450, 300), "grey")
    two.paste(HOPPER.resize((150, 176)), (0, 124))
    two.paste(HOPPER, (194, 0))
    (people,) = segment([two])
    assert (people[120, 324], people[194, 76], people.max()) == (1, 2, 2)


def test_a_person_who_is_boxed_twice_is_one_person():
    logits = -torch.ones(4, 8, 8)
    logits[0, :3, 4:] = 9  # a head, and then the whole of that person
    logits[1, :2, :2] = 1
    logits[2, :, 4:] = 1
    expected = torch.zeros(8, 8, dtype=torch.long)
    expected[:, 4:], expected[:2, :2] = 1, 2
    assert torch.equal(number_people(logits, 8, 8), expected)


def test_grounding_dino_is_accepted_by_name(tmp_path, monkeypatch):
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
    monkeypatch.setattr("efa_diffusers.perception.segmenters._LEAST_OPEN_SCORE", 0.0)  # its weights are random
    assert segment([HOPPER])[0].any()


@pytest.fixture
def classifier(tmp_path):
    labels = dict(enumerate(["20-29", "40-49", "more than 70"]))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(id2label=labels, **sizes))
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([0.4, 0.3, 0.3]).log()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    return model


def test_a_classifier_judges_age_by_its_ranges(classifier, tmp_path):
    (label,) = ClassifierJudge(str(tmp_path), AGE, CPU)([HOPPER])["age"]
    assert (label, label.confidence) == ("old", pytest.approx(0.6))
    with pytest.raises(UserError, match="no label for the gender value female"):
        ClassifierJudge(str(tmp_path), GENDER, CPU)


def test_a_model_with_weights_missing_is_refused(classifier, tmp_path):
    classifier.vit.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="no weights for classifier"):
        ClassifierJudge(str(tmp_path), AGE, CPU)


def test_a_pickle_is_not_read(classifier, tmp_path):
    (tmp_path / "model.safetensors").unlink()
    torch.save(classifier.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match="safetensors"):
        ClassifierJudge(str(tmp_path), AGE, CPU)
