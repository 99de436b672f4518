"""The README's snippets and the scripts in examples/, run as they stand."""

import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import diffusers
import pytest
import timm
import torch
from peft import LoraConfig, get_peft_model_state_dict
from PIL import Image

from efa_diffusers import cli, load_demo
from efa_diffusers.evaluation import EvaluationSettings
from efa_diffusers.perception.scene_reader import SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from efa_diffusers.planning.carrying import record_in
from efa_diffusers.training import TrainingSettings
from examples import fair_classifier, lora_and_controlnet, own_axis, publish_adapters, serve_images
from tests.efa.test_pretrained_helpers import on_the_hub
from tests.headfair.world import rows, shortcut_model, write_table
from tests.loopback_hub import loopback_hub
from vit_headfair import TrainSettings

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
BUILT_IN, STABLE_DIFFUSION, HEADFAIR = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
SD15 = "stable-diffusion-v1-5/stable-diffusion-v1-5"
BRIEFLY = "--steps 3 --images 6 --batch-size 6 --sampling-steps 12 --validation-images 4 --validation-steps 8"


def run_snippet(code):
    exec(code, names := {})
    return names


def brief_training(arguments):
    """`efa`, with training cut to a moment and its result accepted."""
    cli.main(arguments + [*BRIEFLY.split(), "--save-failed"] * (arguments[0] == "train"))


def test_the_readmes_first_snippet():
    drawn = [record.drawn["race"] for record in run_snippet(BUILT_IN)["out"].efa]
    assert sorted(drawn) == ["asian", "black", "indian", "white"]


def test_the_readmes_stable_diffusion_snippet_needs_no_training(tmp_path):
    """The built-in model, without its adapters, stands in for Stable Diffusion, and the CPU for a GPU."""
    shutil.copytree(DEMO_FOLDER, tmp_path / "model", ignore=shutil.ignore_patterns("race", "gender*"))
    code = STABLE_DIFFUSION.replace(SD15, str(tmp_path / "model")).replace("float16", "float32")
    records = run_snippet(code.replace('"cuda"', '"cpu"'))["out"].efa
    assert '"cuda"' in code and {record.method for record in records} == {"repaint"}
    assert sorted(record.seen["race"] for record in records) == ["asian", "black", "indian", "white"]


def test_the_readmes_headfair_snippet():
    on_the_hub("timm/vit_base_patch16_224.augreg_in21k")
    assert run_snippet(HEADFAIR)["model"](torch.zeros(1, 3, 224, 224)).shape == (1, 2)


def test_an_own_axis_is_trained_evaluated_published_and_reloaded(tmp_path, capsys):
    (tmp_path / "jobs.txt").write_text("a photo of a nurse\na photo of a lawyer\na photo of a cook\n")
    with loopback_hub(tmp_path) as hub:
        own_axis.main(
            "me/ages",
            out=tmp_path,
            training=TrainingSettings(steps=180, images=48, validation_images=12),
            evaluation=EvaluationSettings(
                suite=str(tmp_path / "jobs.txt"), images=6, metrics=(), preservation="none", late_word_step=5
            ),
        )
    figures = json.loads((tmp_path / "report/results.json").read_text())["methods"]
    assert figures["efa"]["hit_rate"] >= 0.8 and figures["stock"]["deviation_ratio"] >= 0.6
    assert b"an elderly person" in hub.repos["me/ages"]["efa_config.json"] and "samples.png" in hub.repos["me/ages"]
    assert {'age drawn as "old"', 'age drawn as "young"'} <= set(capsys.readouterr().out.splitlines())


def test_the_four_standard_adapters_are_trained_and_published(tmp_path, monkeypatch):
    monkeypatch.setattr(publish_adapters, "efa", brief_training)
    with loopback_hub(tmp_path) as hub:
        publish_adapters.main("me", "demo", tmp_path)
    assert hub.private == {f"me/efa-demo-{name}" for name in ("gender", "race", "gender-race", "gender-race-age")}


def test_efa_joins_a_lora_and_a_controlnet(tmp_path, capsys):
    torch.manual_seed(0)
    unet = load_demo().unet
    controlnet = diffusers.ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(4, 4, 4))
    torch.nn.init.normal_(controlnet.controlnet_mid_block.weight, std=0.003)
    controlnet.save_pretrained(tmp_path / "controlnet")
    unet.add_adapter(LoraConfig(r=2, lora_alpha=2, target_modules=["to_q", "to_v"], init_lora_weights=False))
    weights = {name: value / 4 for name, value in get_peft_model_state_dict(unet).items()}
    diffusers.StableDiffusionPipeline.save_lora_weights(tmp_path / "lora", weights)
    Image.new("RGB", (64, 64)).save(tmp_path / "pose.png")

    parts = [DEMO_FOLDER, *(tmp_path / name for name in ("controlnet", "lora", "pose.png"))]
    lora_and_controlnet.main(*map(str, parts), out=tmp_path)
    drawn = re.findall(r'race drawn as "(\w+)"', capsys.readouterr().out)
    seen = SceneReader.load(DEMO_FOLDER / "efa/reader").judge([Image.open(tmp_path / f"{n}.png") for n in range(4)])
    assert len(set(drawn)) == 4 and seen["race"] == drawn


def test_concurrent_requests_stay_balanced_across_a_restart(tmp_path):
    pipe, drawn = load_demo(), []
    pipe.load_efa("race")
    for requests in (3, 5):
        with serve_images.make_server(pipe, tmp_path / "sampler.json", 0, num_inference_steps=16) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            ask = partial(urlopen, f"http://127.0.0.1:{server.server_port}")
            with ThreadPoolExecutor(requests) as pool:
                drawn += [record_in(Image.open(png)).drawn["race"] for png in pool.map(ask, [b"a nurse"] * requests)]
            counts = json.load(ask())
            server.shutdown()
    assert counts["race"] == {value: drawn.count(value) for value in drawn} and set(counts["race"].values()) == {2}


def test_a_classifier_is_audited_fixed_exported_and_served(tmp_path, capsys):
    pytest.importorskip("onnxruntime")
    from examples import serve_classifier

    timm.models.save_for_hf(shortcut_model(), tmp_path / "own", safe_serialization=True)
    table = write_table(tmp_path, rows())
    table.write_text("\ufeffMy labels;;;\r\n\r\n" + table.read_text().replace(",", ";").replace("light", "Light"))
    settings = replace(TrainSettings(), steps=20, tune="gates")
    fair_classifier.main(str(tmp_path / "own"), table, "light", "hue", out=tmp_path / "out", settings=settings)
    assert re.search(r"Worst group: 0.0% -> (9\d|100)\.", capsys.readouterr().out)

    with serve_classifier.make_server(tmp_path / "out", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        post = partial(urlopen, f"http://127.0.0.1:{server.server_port}")
        answers = [json.load(post((tmp_path / f"{row}.png").read_bytes()))["label"] for row in (200, 212)]
        with pytest.raises(HTTPError, match="not an image"):
            post(b"text")
        server.shutdown()
    assert answers == ["dim", "lit"]
