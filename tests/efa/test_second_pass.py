"""A pass over an image of ours keeps its people. One over anybody else's leaves them alone."""

import pickle

import diffusers
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from efa_diffusers import FairDiffusionPipeline, fair_class, load_demo
from efa_diffusers.attributes import RACE
from efa_diffusers.perception.scene_reader import SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from efa_diffusers.planning.carrying import record_in
from tests.efa import tiny
from tests.efa.scripted import Scripted, repainting, side_by_side
from tests.efa.test_groups import THREE, WIDE, fair_group, values
from tests.efa.tiny import DOCTOR, gap, run


def img2img(fair):
    return fair_class(diffusers.StableDiffusionImg2ImgPipeline).from_pipe(fair)


def ours(stock, **options):
    fair = repainting(stock)[0]
    return img2img(fair), run(fair, **{"efa_attribute": "indian", "output_type": "pil"} | options).images


def reopened(image, folder):
    image.save(folder / "image.png")
    return diffusers.utils.load_image(str(folder / "image.png"))


@pytest.mark.parametrize(
    "journey",
    [
        lambda image, _: image,
        lambda image, _: pickle.loads(pickle.dumps(image)),
        reopened,
        lambda image, folder: reopened(image.resize((32, 32)), folder),
    ],
    ids=["as it is", "pickled", "saved", "enlarged and saved"],
)
def test_the_record_travels_with_the_image(stock, journey, tmp_path):
    second, (image,) = ours(stock)
    (record,) = run(second, image=journey(image, tmp_path), strength=0.5).efa
    assert record.drawn == {"race": "indian"} and "kept from the source image" in record.reason


@pytest.mark.parametrize("output_type", ["np", "pt", "latent"])
def test_arrays_and_latents_are_known_by_their_contents(stock, output_type):
    second, images = ours(stock, output_type=output_type, num_images_per_prompt=2, efa_attribute=["indian", "asian"])
    assert [record.drawn["race"] for record in second.plan_efa([DOCTOR] * 4, image=images)] == ["indian", "asian"] * 2
    assert second.plan_efa(DOCTOR, image=images[1][None])[0].drawn == {"race": "asian"}
    assert not second.plan_efa(DOCTOR, image=images[1][None] * 0.99)[0].drawn


def test_saving_keeps_the_users_own_notes_and_adds_no_word_of_the_prompt(stock, tmp_path):
    fair, notes = repainting(stock, gender="female")[0], PngInfo()
    fair.load_efa("gender-race", perception=fair.efa_setup.perception)
    notes.add_text("author", "me")
    output = run(fair, "a photo of an actress", output_type="pil")
    output.images[0].save(tmp_path / "a.png", pnginfo=notes)
    output.images[0].save(tmp_path / "a.jpg")
    saved = Image.open(tmp_path / "a.png")
    assert saved.info["author"] == "me" and record_in(saved).people == output.efa[0].people and len(notes.chunks) == 1
    assert "actress" in output.efa[0].reason and b"actress" not in (tmp_path / "a.png").read_bytes()


@pytest.mark.parametrize("note", [None, "", "[1]", '{"drawn": {"race": 3}, "width": 1}', '{"drawn": {}}'])
def test_anybody_elses_image_is_left_alone(stock, note):
    photograph, second = Image.new("RGB", (16, 16), "tan"), img2img(repainting(stock)[0])
    photograph.info |= {} if note is None else {"efa": note}
    output = run(second, THREE, image=photograph)
    assert "may show a real person" in output.efa[0].reason
    assert gap(output, run(second, THREE, image=photograph, efa_scale=0)) == 0


@pytest.mark.parametrize(
    ("prompt", "options", "drawn"),
    [
        ("highly detailed, sharp focus", {}, {"race": "indian"}),
        ("a photo of an asian doctor", {}, {}),
        ("a photo of Barack Obama", {}, {}),
        (DOCTOR, {"efa_attribute": "black"}, {"race": "black"}),
    ],
)
def test_the_second_call_has_the_last_word(stock, prompt, options, drawn):
    second, images = ours(stock)
    assert second.plan_efa(prompt, image=images, **options)[0].drawn == drawn


def test_each_of_a_group_keeps_their_own_value_when_another_is_lost(stock):
    fair, options = fair_group(stock)[0], {"num_inference_steps": 2}
    first = run(fair, THREE, output_type="pil", **WIDE | options)
    second = img2img(fair)
    assert values(run(second, THREE, image=first.images, **options).efa[0]) == values(first.efa[0])
    without_the_first = Scripted(segment=lambda images: side_by_side(3)(images) - 1)
    second.load_efa("race", perception=without_the_first.perception)
    assert values(run(second, THREE, image=first.images, **options).efa[0]) == values(first.efa[0])[1:]


@pytest.mark.parametrize("split", [{}, {"denoising_end": 0.7}], ids=["whole", "denoising_end"])
def test_sdxl_base_and_refiner(split, tmp_path):
    stock = tiny.stock_pipeline("sdxl")
    parts = tiny.components("sdxl") | {"tokenizer": None, "text_encoder": None}
    shape = {"cross_attention_dim": 16, "projection_class_embeddings_input_dim": 36}
    parts["unet"] = diffusers.UNet2DConditionModel.from_config(parts["unet"].config, **shape)
    diffusers.StableDiffusionXLImg2ImgPipeline(**parts, requires_aesthetics_score=True).save_pretrained(tmp_path)
    base, refiner = repainting(stock, ["white"], ["black"])[0], FairDiffusionPipeline.from_pretrained(tmp_path)
    refiner.load_efa("race", perception=Scripted(["white"], ["black"]).perception)
    options = {"num_inference_steps": 10, "output_type": "latent"}
    first = run(base, efa_attribute="black", **split, **options)
    plain = run(stock, **split, **options).images
    assert torch.equal(first.images[..., 5:], plain[..., 5:]) and not torch.equal(first.images, plain)
    options |= {"image": first.images, "denoising_start": split.get("denoising_end")}
    refined, unsteered = run(refiner, **options), run(refiner, efa_scale=0, **options).images
    assert refined.efa[0].seen == {"race": "black"} and not torch.equal(refined.images, unsteered)
    assert torch.equal(refined.images[..., 5:], unsteered[..., 5:])


@pytest.mark.parametrize("method", ["repaint", "adapter"])
def test_the_built_in_models_values_survive_where_a_stock_pass_loses_them(method):
    pipe, races, options = load_demo(), list(RACE.values), {"num_inference_steps": 16, "output_type": "pil"}
    pipe.load_efa("race", method=method)
    first, judge = run(pipe, [DOCTOR] * 4, efa_attribute=races, **options), SceneReader.load(DEMO_FOLDER / "efa/scorer")
    stock, fair = (
        run(img2img(pipe), [DOCTOR] * 4, image=first.images, strength=0.6, efa_scale=s, **options) for s in (0, 1)
    )
    assert judge.judge(stock.images)["race"] != races == judge.judge(fair.images)["race"]
