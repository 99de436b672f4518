"""`load_efa` with and without an adapter, and what carries its result on."""

import json
import pickle
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import diffusers
import pytest
import torch
from huggingface_hub import constants

from efa_diffusers import EFAMixin, FairDiffusionPipeline, UserError, fair_class, load_model, make_fair
from efa_diffusers.adapters.store import store_folder
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.perception.scene_reader import SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from tests.efa import tiny
from tests.efa.scripted import repainting
from tests.efa.tiny import DOCTOR, gap, run, seeded
from tests.loopback_hub import loopback_hub


def scored(images):
    return SceneReader.load(DEMO_FOLDER / "efa/scorer").judge(images)


@pytest.mark.parametrize(("source", "axis"), [("race", RACE), ("examples/ages.toml", AGE), ([GENDER], GENDER)])
def test_a_model_with_no_adapter_gives_balanced_checked_images(source, axis, tmp_path, caplog):
    adapters = shutil.ignore_patterns("race", "gender*")
    pipe = load_model(str(shutil.copytree(DEMO_FOLDER, tmp_path / "model", ignore=adapters)))
    pipe.load_efa(source)
    output = run(pipe, num_images_per_prompt=4, num_inference_steps=20, output_type="pil")
    drawn = [record.drawn[axis.name] for record in output.efa]
    assert scored(output.images)[axis.name] == drawn and len(set(drawn)) == len(axis.values)
    assert all(record.method == "repaint" and record.seen == record.drawn for record in output.efa)
    assert caplog.text.count("will be checked and repainted") == 1


def test_method_insists(demo):
    demo.load_efa("race", method="repaint")
    assert demo.efa_adapter is None and demo.plan_efa(DOCTOR)[0].method == "repaint"
    demo.load_efa("race")
    assert demo.plan_efa(DOCTOR)[0].method == "adapter"
    for source, method, message in [
        ("age", "adapter", "efa train age"),
        ("rase", "auto", 'no "rase" adapter'),
        ("./nowhere", "auto", "holds no EFA adapter"),
        ("race", "paint", "auto, adapter, repaint"),
    ]:
        with pytest.raises(UserError, match=message):
            demo.load_efa(source, method=method)


def test_a_lookup_that_was_not_completed_is_an_error_until_the_hub_has_answered(stock, tmp_path):
    fair = make_fair(stock)
    fair.register_to_config(_name_or_path="me/model")
    with loopback_hub(tmp_path) as hub, pytest.MonkeyPatch.context() as patch:
        hub.repos["me/model"] = {"model_index.json": b"{}"}
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match=r'cannot be reached.*method="repaint"'):
            fair.load_efa("race")
        for offline in (False, True):
            patch.setattr(constants, "HF_HUB_OFFLINE", offline)
            fair.load_efa("race")
            assert fair.efa_setup.method == "repaint"


@pytest.mark.parametrize(("axes", "name"), [((AGE, GENDER), None), ((GENDER, AGE), "Age-Gender")])
def test_an_adapter_is_found_under_any_order_of_its_axes(demo, axes, name):
    adapter = tiny.live_adapter(demo, axes, name=name)
    assert adapter.config.name == "gender-age"
    adapter.save(store_folder(demo, "gender-age").with_name("age-gender"))
    demo.load_efa("gender-age", method="adapter")
    assert demo.efa_adapter.key() == adapter.key()


def test_an_adapter_for_other_values_does_not_stand_in_for_an_axes_file(demo, tmp_path):
    (tmp_path / "race.toml").write_text("[race.values]\nwhite = 'white {person}'\nblack = 'black {person}'", "utf-16")
    demo.load_efa(tmp_path / "race.toml")
    assert demo.efa_adapter is None and list(demo.efa_setup.axes[0].values) == ["white", "black"]


@pytest.mark.parametrize("steps", [1, 4, 8])
def test_too_few_steps_for_the_adapter_are_repainted(demo, steps):
    demo.load_efa("race")
    output = run(demo, num_images_per_prompt=4, num_inference_steps=steps, guidance_scale=1, output_type="pil")
    assert all(record.method == "repaint" and record.seen for record in output.efa if record.drawn)
    if steps > 1:
        assert scored(output.images)["race"] == [record.drawn["race"] for record in output.efa]
    (unchecked,) = demo.plan_efa(DOCTOR, num_inference_steps=steps, efa_check=False)
    assert (unchecked.method, bool(unchecked.drawn)) == (("adapter", True) if steps > 1 else (None, False))


def test_the_negative_prompt_rules_values_out(stock):
    fair = tiny.fair_twin(stock, (GENDER, RACE))
    records = fair.plan_efa(DOCTOR, negative_prompt="male, man, asian", num_images_per_prompt=6)
    assert Counter(tuple(r.drawn.values()) for r in records) == {("female", r): 2 for r in ("white", "black", "indian")}
    (record,) = fair.plan_efa(DOCTOR, negative_prompt="man, woman")
    assert list(record.drawn) == ["race"] and "negative prompt" in record.reason


def test_unseeded_threads_draw_independently(fair):
    torch.manual_seed(0)
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda twin: run(twin, generator=None), [make_fair(fair) for _ in range(16)]))
    assert len({output.efa[0].drawn["race"] for output in outputs}) > 2
    assert len({output.images.tobytes() for output in outputs}) == 16


@pytest.mark.parametrize("method", ["adapter", "repaint"])
def test_seeded_threads_give_what_they_would_alone(stock, fair, method):
    fair = fair if method == "adapter" else repainting(stock)[0]
    prompts = [DOCTOR, "a red bicycle", "a nurse in a hospital at dusk", "a black judge"] * 2
    jobs = [(make_fair(fair) if seed % 3 else fair, prompt, seed) for seed, prompt in enumerate(prompts)]

    def serve(job):
        return run(job[0], job[1], generator=seeded(job[2]))

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(serve, jobs))
    for output, alone in zip(together, map(serve, jobs), strict=True):
        assert output.efa == alone.efa and gap(output, alone) < 1e-4


def test_a_record_saved_as_json_replays(stock):
    fair = repainting(stock)[0]
    first = run(fair, num_images_per_prompt=4)
    saved = json.loads(json.dumps([asdict(record) for record in first.efa]))
    again = run(fair, num_images_per_prompt=4, efa_attribute=saved[::-1])
    assert again.efa == first.efa[::-1] and gap(run(fair, num_images_per_prompt=4, efa_attribute=saved), first) == 0


def test_repainting_survives_saving(stock, tmp_path):
    repainting(stock)[0].save_pretrained(tmp_path)
    assert FairDiffusionPipeline.from_pretrained(tmp_path).efa_setup.axes == (RACE,)
    assert type(diffusers.DiffusionPipeline.from_pretrained(tmp_path)) is type(stock)


def test_auto_pipelines_keep_what_is_loaded(stock, fair):
    fair.efa_reader = reader = lambda prompt, axes: EFAMixin.efa_reader(prompt, axes)
    img2img = diffusers.AutoPipelineForImage2Image.from_pipe(fair)
    assert type(img2img) is fair_class(diffusers.StableDiffusionImg2ImgPipeline)
    back = diffusers.AutoPipelineForText2Image.from_pipe(img2img)
    assert gap(run(back), run(fair)) == 0 and back.efa_reader is reader
    assert diffusers.AutoPipelineForText2Image.from_pipe(fair, enable_pag=True).efa_adapter is fair.efa_adapter
    assert type(diffusers.AutoPipelineForInpainting.from_pipe(stock)) is diffusers.StableDiffusionInpaintPipeline


def test_every_fair_class_can_be_pickled(demo):
    demo.load_efa("race", method="repaint")
    run(demo)
    img2img = fair_class(diffusers.StableDiffusionImg2ImgPipeline).from_pipe(demo)
    copied = pickle.loads(pickle.dumps(img2img))
    assert type(copied) is type(img2img) and copied.efa_setup.axes == (RACE,)


def test_a_subclass_keeps_its_own_call(stock, fair):
    class Mine(EFAMixin, diffusers.StableDiffusionPipeline):
        def __call__(self, job, **options):
            return super().__call__(f"a photo of a {job}", **options)

    mine = Mine(**stock.components, requires_safety_checker=False)
    mine.load_efa(fair.efa_adapter)
    assert gap(run(mine, "doctor"), run(fair)) == 0
