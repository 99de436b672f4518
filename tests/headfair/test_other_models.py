"""transformers classifiers and timm checkpoints, and the forms that a model is exported in."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import save_file
from torch.testing import assert_close

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import examples, images, named, photograph, quickly, resnet, stirred
from tests.loopback_hub import loopback_hub
from vit_headfair.cli import main
from vit_headfair.model.pruning import keep_channels

VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
CROPPING = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
KINDS = {
    "ViT": (VIT | {"intermediate_size": 50}, hf.ViTImageProcessor(size=SQUARE)),
    "DeiT": (
        VIT | {"intermediate_size": 64},
        hf.DeiTImageProcessor(size={"height": 37, "width": 37}, crop_size=SQUARE),
    ),
    "DeiT WithTeacher": (VIT | {"intermediate_size": 64}, hf.DeiTImageProcessor(size=SQUARE, crop_size=SQUARE)),
    "Dinov2": (VIT | {"image_size": 48}, hf.BitImageProcessor(**CROPPING)),
    "Dinov2WithRegisters": (VIT | {"image_size": 48}, hf.BitImageProcessor(**CROPPING)),
    "ResNet": (
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}),
    ),
    "Swin": (
        {"image_size": 32, "embed_dim": 16, "depths": [1, 1], "num_heads": [2, 2], "window_size": 4},
        hf.ViTImageProcessor(size=SQUARE),
    ),
}
PHOTOGRAPH = photograph(0).resize((70, 50))


def saved(kind, folder, classes=("dim", "lit")):
    (sizes, processor), (family, _, suffix) = KINDS[kind], kind.partition(" ")
    torch.manual_seed(0)
    config = getattr(hf, f"{family}Config")(**sizes, id2label=dict(enumerate(classes)))
    model = stirred(getattr(hf, f"{family}ForImageClassification{suffix}")(config)).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def stock_logits(folder):
    model, processor = (
        hf.AutoModelForImageClassification.from_pretrained(folder),
        hf.AutoImageProcessor.from_pretrained(folder),
    )
    return model(**processor(PHOTOGRAPH, return_tensors="pt")).logits


def own_logits(model):
    return model(vit_headfair.transform_for(model)(PHOTOGRAPH)[None])


@pytest.mark.parametrize("kind", KINDS)
def test_a_transformers_model_keeps_its_logits_is_fixed_and_goes_back(kind, tmp_path):
    model = vit_headfair.load(saved(kind, tmp_path / "own"))
    assert_close(own_logits(model), stock_logits(tmp_path / "own"), atol=1e-4, rtol=1e-4)
    assert isinstance(model, vit_headfair.HeadFairViT) == (kind not in ("ResNet", "Swin"))
    trained = quickly(model, settings={"steps": 3})
    vit_headfair.save(trained.model, tmp_path / "fair")
    assert trained.chosen.score.worst > 0.7 and not trained.start_was_fitted
    assert_close(own_logits(vit_headfair.load(tmp_path / "fair")), own_logits(trained.model))
    main(["export", str(tmp_path / "fair"), "--to", "transformers", "--out", str(tmp_path / "stock")])
    assert_close(stock_logits(tmp_path / "stock"), own_logits(trained.model), atol=1e-3, rtol=1e-3)
    config = json.loads((tmp_path / "stock/config.json").read_text())
    assert config["model_type"] == json.loads((tmp_path / "own/config.json").read_text())["model_type"]
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in tmp_path.glob("[fs]*/*"))


def test_a_few_classes_of_a_transformers_resnet_go_through_the_hub(tmp_path):
    trained = quickly(vit_headfair.load(saved("ResNet", tmp_path / "own", ("other", "lit", "dim"))))
    trained.save(tmp_path / "fair")
    with loopback_hub(tmp_path):
        vit_headfair.push(tmp_path / "fair", "me/fair")
        assert_close(own_logits(vit_headfair.load("me/fair")), own_logits(trained.model))
    with pytest.raises(ValueError, match="headfair_subset"):  # and not silently the unfixed model
        stock_logits(tmp_path / "fair")


@pytest.mark.parametrize("family", ["Dinov2", "ResNet"])
def test_a_transformers_backbone_gets_a_classifier(family, tmp_path):
    getattr(hf, f"{family}Model")(getattr(hf, f"{family}Config")(**KINDS[family][0])).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="how its images are prepared"):
        vit_headfair.load(tmp_path)
    KINDS[family][1].save_pretrained(tmp_path)
    with pytest.raises(UserError, match="no classifier"):
        vit_headfair.audit(vit_headfair.load(tmp_path), examples())
    trained = quickly(vit_headfair.load(tmp_path), settings={"steps": 1})
    assert trained.save(tmp_path / "fair").results["worst_group_accuracy"] > 0.7
    assert vit_headfair.load(tmp_path / "fair/start").num_classes == 2


def test_checkpoints_and_state_dicts(tmp_path):
    model = stirred(timm.create_model("test_vit", num_classes=3, img_size=32)).eval()
    wrapped = {f"module.{name}": value for name, value in model.state_dict().items()}
    arguments = argparse.Namespace(model="test_vit", mean=[0.1, 0.2, 0.3], img_size=32, gp=None)
    torch.save({"state_dict": wrapped, "args": arguments, "epoch": 3}, tmp_path / "last.pth.tar")
    torch.save({"state_dict": {f"model.{k}": v for k, v in model.state_dict().items()}}, tmp_path / "lightning.ckpt")
    save_file(model.state_dict(), tmp_path / "bare.safetensors")
    assert vit_headfair.load(tmp_path / "last.pth.tar").pretrained_cfg["mean"] == [0.1, 0.2, 0.3]
    for file in tmp_path.iterdir():
        loaded = vit_headfair.load(file, architecture="test_vit")
        assert torch.equal(loaded(images()), model(images())) and own_logits(loaded).shape == (1, 3)
    for architecture, cause in [(None, "--architecture"), ("test_resnet", "does not fit")]:
        with pytest.raises(UserError, match=cause):
            vit_headfair.load(tmp_path / "bare.safetensors", architecture=architecture)


def test_pickled_code_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": {}, "extra": Touch()}, tmp_path / "model.pt")
    with pytest.raises(UserError, match="could run code"):
        vit_headfair.load(tmp_path / "model.pt", architecture="test_vit")
    assert not (tmp_path / "ran").exists()


def pruned(name="vit_ti16_headfair", *, bias_mask):
    model = vit_headfair.prune_heads(stirred(named(name)), {0: [1, 2], 1: [0]})
    keep_channels(model, [torch.arange(8, 24), torch.arange(128)])
    model.set_bias_mask(bias_mask)
    return model


def test_every_export_runs_without_this_package(tmp_path):
    pytest.importorskip("onnxruntime")
    plain, masked = pruned(bias_mask=False), pruned(bias_mask=True)
    models = {"timm": plain, "transformers": plain, "onnx": masked, "pt2": masked}
    for form, model in models.items():
        notices = vit_headfair.export(model, tmp_path / f"model.{form}", to=form)
        assert any("speed gain is lost" in notice for notice in notices) == (model is plain)
    assert not any(b"vit_headfair/" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert_close(stock_logits(tmp_path / "model.transformers"), own_logits(plain), atol=0.05, rtol=0)
    torch.save((images(7), plain(images(7)), masked(images(7))), tmp_path / "expected.pt")
    script = """
import sys, onnxruntime, timm, torch, transformers
sys.modules["vit_headfair"] = None
x, plain, masked = torch.load("expected.pt")
for given, expected in [
    (timm.create_model("local-dir:model.timm", pretrained=True).eval()(x), plain),
    (transformers.ViTForImageClassification.from_pretrained("model.transformers")(x).logits, plain),
    (torch.tensor(onnxruntime.InferenceSession("model.onnx").run(None, {"x": x.numpy()})[0]), masked),
    (torch.export.load("model.pt2").module()(x), masked),
]:
    torch.testing.assert_close(given, expected, atol=1e-4, rtol=1e-4)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("make", [resnet, lambda: pruned("deit_tiny_distilled_patch16_224", bias_mask=False)])
@pytest.mark.parametrize("form", ["timm", "transformers"])
def test_other_timm_models_go_into_stock_folders(make, form, tmp_path):
    vit_headfair.export(make(), tmp_path, to=form)
    assert_close(own_logits(vit_headfair.load(tmp_path)), own_logits(make()), atol=0.05, rtol=0)
    with pytest.raises(UserError, match="already exists"):
        vit_headfair.export(make(), tmp_path, to=form)


@pytest.mark.parametrize("form", ["timm", "transformers"])
def test_an_inexact_form_writes_nothing_and_names_one_that_works(form, tmp_path):
    with pytest.raises(UserError, match=r"bias mask.*--to onnx"):
        vit_headfair.export(pruned(bias_mask=True), tmp_path / "out", to=form)
    altered = pruned(bias_mask=False)
    altered.blocks[0].attn.scale, altered.blocks[0].attn.fused_attn = 5, False
    with pytest.raises(UserError, match="logits differ"):
        vit_headfair.export(altered, tmp_path / "out", to=form)
    assert not list(tmp_path.iterdir())
