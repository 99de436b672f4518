import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close
from transformers import AutoModelForImageClassification

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.full_disk import disk_full_after
from tests.headfair.world import examples, images, left_half, stirred, tiny
from tests.loopback_hub import loopback_hub
from vit_headfair.model.pruning import keep_channels


@pytest.fixture
def model():
    named = tiny(pretrained_cfg_overlay={"label_names": ["dim", "lit"]})
    small = vit_headfair.prune_heads(stirred(named), {0: [1, 2, 3], 1: [0]})
    keep_channels(small, [torch.arange(8, 24), torch.arange(64)])
    return small


@pytest.fixture
def folder(model, tmp_path):
    vit_headfair.save(model, tmp_path / "model")
    return tmp_path / "model"


def test_format_version_1_still_loads():
    model = vit_headfair.load(Path(__file__).parent / "format_1")
    expected = json.loads((Path(__file__).parent / "format_1/logits.json").read_text())
    assert_close(model(torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)), torch.tensor(expected))


def test_hub_round_trip_leaves_the_split_and_report_behind(model, tmp_path):
    trained = vit_headfair.train(model, examples(), vit_headfair.TrainSettings(steps=1, tune="gates", prune=False))
    trained.save(tmp_path / "run")
    with loopback_hub(tmp_path) as hub:
        vit_headfair.push(tmp_path / "run", "me/fair")
        assert set(hub.repos["me/fair"]) == {"config.json", "model.safetensors", "README.md"}
        assert b'<td class="text">Blue</td><td>24</td>' in hub.repos["me/fair"]["README.md"]
        for loaded in (timm.create_model("hf-hub:me/fair", pretrained=True).eval(), vit_headfair.load("me/fair")):
            assert torch.equal(loaded(images()), trained.model(images()))
            assert loaded.pretrained_cfg["label_names"] == ["dim", "lit"]
        with pytest.raises(UserError, match="no such revision"):
            vit_headfair.load("hf-hub:me/fair@v2")


def test_transformers_loads_it(model, folder):
    loaded = AutoModelForImageClassification.from_pretrained(folder)
    assert_close(loaded(images()).logits, model(images()))
    assert loaded.config.id2label == {0: "dim", 1: "lit"}


def test_timm_saves_it_too(model, tmp_path):
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    assert torch.equal(vit_headfair.load(tmp_path)(images()), model(images()))


def test_it_reloads_at_another_size_and_class_count(model, folder):
    loaded = timm.create_model(f"local-dir:{folder}", pretrained=True, img_size=48, num_classes=5)
    assert loaded(images(2, 48, 48)).shape == (2, 5)
    assert torch.equal(loaded.blocks[1].region_bias.weight, model.blocks[1].region_bias.weight)


def test_compile_and_export(model):
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(compiled(images()), model(images()))
    exported = torch.export.export(model, (images(), left_half())).module()
    assert_close(exported(images(), ~left_half()), model(images(), ~left_half()))


def test_onnx_with_any_batch_size(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.onnx.export(model, (images(),), tmp_path / "m.onnx", dynamic_shapes=({0: "batch"},), verbose=False)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": images(5).numpy()})
    assert_close(torch.from_numpy(logits), model(images(5)), atol=1e-4, rtol=1e-4)


def configure(**changes):
    def damage(folder):
        config = json.loads((folder / "config.json").read_text())
        for key, value in changes.items():
            layout = config["model_args"]["headfair"]
            (layout if key in layout else config["model_args"])[key] = value
        (folder / "config.json").write_text(json.dumps(config))

    return damage


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate("model.safetensors"), "truncated"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickles are not read"),
        (lambda folder: save_file({"other": torch.ones(1)}, folder / "model.safetensors"), "does not belong"),
        (configure(format_version=2), "format version 2"),
        (configure(heads=[[0, 1], [1]]), "does not belong"),
        (configure(heads=[[9], [1]]), "backbone does not have"),
        (configure(mlp_widths=[10**12, 1]), "backbone does not have"),
        (configure(mlp_widths="wide"), "is invalid: mlp_widths"),
        (configure(embed_dim=2**20), "does not belong"),
        (configure(depth=10**9), "more than 256 layers"),
        (configure(backbone="local-dir:.."), "not the name of a stock timm model"),
    ],
)
def test_a_damaged_checkpoint_gives_one_clear_error(folder, damage, cause):
    damage(folder)
    with pytest.raises(UserError, match=cause):
        vit_headfair.load(folder)
    with pytest.raises(UserError, match=cause):
        timm.create_model(f"local-dir:{folder}", pretrained=True)


def test_a_cut_config_and_a_mistyped_name_are_explained(folder):
    truncate("config.json")(folder)
    with pytest.raises(UserError, match="Cannot build a model"):
        vit_headfair.load(folder)
    with pytest.raises(UserError, match="neither a model folder"):
        vit_headfair.load(folder / "absent")


def test_a_failed_save_loses_nothing(model, folder):
    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    saved, changed = contents(), tiny()
    with pytest.raises(UserError, match="already exists"):
        vit_headfair.save(changed, folder)
    changed.head = torch.nn.Sequential(torch.nn.Linear(32, 2))
    with pytest.raises(UserError, match="could not rebuild"):
        vit_headfair.save(changed, folder, overwrite=True)
    with pytest.raises(OSError, match="File too large"), disk_full_after(10_000):
        vit_headfair.save(tiny(), folder, overwrite=True)
    assert contents() == saved
