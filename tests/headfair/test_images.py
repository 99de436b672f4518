import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import examples, named, photograph, quickly, recompressed, stirred
from vit_headfair import open_image
from vit_headfair.data import images, workers
from vit_headfair.data.regions import mask_region

GREYS = np.asarray(photograph(0, 32).convert("L"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((f"{bits}.png", GREYS.astype(np.uint16) << (bits - 8)) for bits in (8, 10, 12, 14, 16)),
        *((f"{bits}.tif", GREYS.astype(np.int32) << (bits - 8)) for bits in (8, 12, 16, 31)),
        *((f"{top}.tif", (GREYS / 255 * top).astype(np.float32)) for top in (1, 255, 4095)),
    ],
)
def test_deep_greys_look_as_they_do_in_8_bits(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_allclose(np.asarray(open_image(tmp_path / name))[..., 0], GREYS, atol=1)


@pytest.mark.parametrize("value", [-1024, np.nan])
def test_values_that_have_no_one_appearance_are_refused(value):
    with pytest.raises(UserError, match="window"):
        open_image(Image.fromarray(np.array([[value, 3000]], np.float32)))


def test_the_cards_snippet_answers_as_predict_does(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    photograph(1).save(tmp_path / "turned.jpg", exif=turned)
    Image.fromarray(GREYS.astype(np.uint16) << 4).save(tmp_path / "deep.png")
    Image.merge("RGBA", [*photograph(2, 32).split(), Image.fromarray(GREYS)]).save(tmp_path / "clear.png")
    files = sorted(tmp_path.iterdir())
    vit_headfair.save(stirred(named()), tmp_path / "model")
    snippet, names = (tmp_path / "model/README.md").read_text().split("```")[1].removeprefix("python"), {}
    exec(snippet.replace("hf-hub:OWNER/REPO", f"local-dir:{tmp_path}/model"), names)
    scores = names["model"](torch.stack([names["transform"](Image.open(file)) for file in files])).softmax(1).amax(1)
    assert vit_headfair.predict(names["model"], files)["probability"].tolist() == pytest.approx(scores.tolist())


@pytest.mark.parametrize("name", ["big.jpg", "big.png", "big.tif"])
@pytest.mark.filterwarnings("error")
def test_a_huge_photograph_is_shrunk_with_its_box(tmp_path, monkeypatch, name):
    photograph(0, 400).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20_000)
    monkeypatch.setattr(images, "MAX_KEPT_PIXELS", 15_000)
    (tmp_path / "t.csv").write_text(f"file,y,g,x1,y1,x2,y2\n{name},0,x,200,0,400,200\n")
    (picture,) = vit_headfair.read_data(tmp_path / "t.csv", label="y", group="g").read(np.arange(1))
    assert (picture.image.size, picture.region.getbbox(), Image.MAX_IMAGE_PIXELS) == (
        (100, 100),
        (50, 0, 100, 50),
        20_000,
    )
    monkeypatch.setattr(images, "MAX_PIXELS", 100_000)
    with pytest.raises(UserError, match="400 × 400 pixels, and the limit"):
        open_image(tmp_path / name)


@pytest.mark.parametrize("kind", ["palette", "indices", "jpeg", "white first"])
def test_a_mask_keeps_all_that_is_not_background(kind):
    values = np.zeros((32, 32), np.uint8)
    values[6:26, 6:26], values[8:24, 8:24] = 255, 15
    mask = Image.fromarray(values)
    if kind == "palette":
        mask.putpalette([0, 0, 0, *[128, 0, 0] * 254, 224, 224, 192])
    elif kind == "jpeg":
        mask = recompressed(mask.point(lambda value: 255 * bool(value)), 1)
    elif kind == "white first":
        mask = mask.point(lambda value: not value)
        mask.putpalette([255, 255, 255, 0, 0, 0])
    assert np.array_equal(np.asarray(mask_region(mask, (32, 32))) > 0, values > 0)


def test_class_folders_lose_nothing_without_a_word(tmp_path):
    for number, name in enumerate(["data/cat/in/1.jfif", "data/cat/out/2.HEIC", "elsewhere/in/3.png"]):
        (tmp_path / name).parent.mkdir(parents=True)
        photograph(number).save(tmp_path / name)
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/in/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/cat/in/4.dcm").touch()
    data = vit_headfair.read_data(tmp_path / "data", label="y", group="g")
    assert list(data.files) == ["cat/in/1.jfif", "cat/out/2.HEIC", "dog/in/3.png"]
    report = vit_headfair.audit(named(classes=["cat", "dog"]), data, heads=False)
    assert report.results["rows"]["description"] == "all usable rows"
    assert "cat/in/4.dcm" in report.save(tmp_path / "out").with_name("left-out.csv").read_text()


def rows_of(*images_and_labels):
    return [{"image": image, "label": label, "group": "g"} for image, label in images_and_labels]


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(0.5, 2))
def test_a_resized_and_recompressed_copy_counts_once(seed, scale):
    first, second = photograph(seed, 160), photograph(seed + 1, 160)
    assert len(vit_headfair.from_dataset(rows_of((first, 0), (recompressed(first, scale), 0), (second, 0)))) == 2


def test_one_photograph_under_two_labels_is_caught_and_a_small_difference_is_not_a_copy():
    first, other = photograph(0, 224), photograph(1)
    with pytest.raises(UserError, match=r"the same image as \[1\], which has another label"):
        vit_headfair.from_dataset(rows_of((first, 0), (first.copy(), 1), (other, 0)))
    data = vit_headfair.from_dataset(rows_of((first, 0), (recompressed(first), 1), (other, 0)))
    assert list(data.files) == ["[2]"] and "another label" in data.left_out[0][1]
    spotted = first.copy()
    spotted.paste("white", (100, 100, 104, 104))
    assert len(vit_headfair.from_dataset(rows_of((first, 0), (spotted, 1)))) == 2


def test_of_two_copies_the_training_one_stays():
    rows = [
        row | {"split": split}
        for row, split in zip(
            rows_of((photograph(0), 0), (recompressed(photograph(0)), 0)), ("test", "train"), strict=True
        )
    ]
    assert list(vit_headfair.from_dataset(rows, split="split").splits) == ["train"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_are_processes_and_change_no_result(monkeypatch):
    def weights():
        return quickly(data=examples(), settings={"steps": 3, "prune": False}).model.state_dict()

    monkeypatch.setenv("HEADFAIR_WORKERS", "0")
    alone = weights()
    monkeypatch.setenv("HEADFAIR_WORKERS", "2")
    monkeypatch.setattr(workers, "_SECONDS_WORTH_WORKERS", 0)
    assert all(map(torch.equal, alone.values(), weights().values(), strict=True))
    assert len(set(workers.in_order(lambda _: os.getpid(), range(5), 2))) == 3
    with pytest.raises(FileNotFoundError, match=r"^\[Errno 2"):
        list(workers.in_order(os.stat, [".", "absent"], 1))
