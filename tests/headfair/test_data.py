import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from efa_diffusers._shared.errors import UserError
from tests.headfair.world import tiny
from vit_headfair import from_dataset, read_data
from vit_headfair.data.batches import Preprocessor
from vit_headfair.data.splits import complete_splits
from vit_headfair.data.values import encode

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def make(root, *images, **texts):
    for number, name in enumerate(images):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40), (20 * number, 0, 0)).save(root / name)
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def described(data):
    groups = [data.groups.names[code] if code >= 0 else None for code in data.groups.codes]
    splits = [None] * len(data) if data.splits is None else data.splits
    return list(zip([data.classes[label] for label in data.labels], groups, splits, strict=True))


def table(root, text, **arguments):
    make(root, "a.png", "b.png", "c.png", **{"t.csv": text})
    return read_data(root / "t.csv", **{"label": "y", "group": "g"} | arguments)


def test_spellings_are_one_group_and_only_blanks_are_missing():
    codes, names = encode(pd.Series(["White", "white\u200b", "White", "None", "NA", "", "2.0", "2", "2", "10"]))
    assert names == ["2", "10", "NA", "None", "White"]
    assert codes.tolist() == [4, 4, 4, 3, 2, -1, 0, 0, 0, 1]


@pytest.mark.parametrize("damaged", ["9-Mar", "Oct-19", "03. Sep", "3/9/2021", "2021-10-19 00:00:00", "#N/A"])
def test_what_a_spreadsheet_did_to_ages_is_refused(damaged):
    with pytest.raises(UserError, match="spreadsheet"):
        encode(pd.Series(["20-29", damaged], name="age"))


def test_a_closing_full_stop_makes_no_new_class():
    codes, names = encode(pd.Series(["cat", "cat.", "cat", "1.5", "15"]))
    assert (codes.tolist(), names) == ([2, 2, 2, 0, 1], ["1.5", "15", "cat"])


def test_intersections(tmp_path):
    data = table(tmp_path, "file,y,g,h\na.png,0,x,p\nb.png,1,z,q\nc.png,1,z,\n", group=["G", "h"])
    assert list(data.groupings) == ["g", "h", "g × h"]
    assert data.groups.names == ["x × p", "x × q", "z × p", "z × q"]
    assert data.groups.codes.tolist() == [0, 3, -1]


def test_bad_rows_are_all_listed_and_skipped_only_on_request(tmp_path, caplog):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-500])
    text = "file,y,g\na.png,0,x\na.png,0,x\ngone.png,1,x\ncut.jpg,1,x\nb.png,,x\nc.png,0,x\nc.png,1,x\n"
    with pytest.raises(UserError, match=r"(?s)gone\.png.*cut\.jpg.*b\.png: no y.*c\.png: listed again"):
        table(tmp_path, text)
    assert list(table(tmp_path, text, skip_bad_rows=True).files) == ["a.png"]
    assert "gone.png" in caplog.text


def test_an_unknown_split_names_its_line(tmp_path):
    with pytest.raises(UserError, match=r"'holdout' \(line 3\)"):
        table(tmp_path, "file,y,g,split\na.png,0,x,Train\nb.png,1,x,holdout\n")


def test_class_folders(tmp_path):
    make(tmp_path, "train/cat/in/1.png", "train/cat/2.png", "valid/dog/out/1.JPG", "train/cat/in/.hidden.png")
    data = read_data(tmp_path, label="animal", group="place")
    assert described(data) == [("cat", None, "train"), ("cat", "in", "train"), ("dog", "out", "val")]
    with pytest.raises(UserError, match=r"ANIMAL/PLACE/TIME/image"):
        read_data(tmp_path, label="animal", group=["place", "time"])


def test_utkface(tmp_path, caplog):
    make(tmp_path, "25_0_1_2017011.jpg.chip.jpg", "61_1_3_2017012.jpg.chip.jpg", "39_1_2017013.jpg.chip.jpg")
    data = read_data(tmp_path, label="age_band", group=["race", "gender"])
    assert described(data) == [("18-29", "Black × Male", None), ("50+", "Indian × Female", None)]
    assert "39_1_2017013" in caplog.text


def test_fairface(tmp_path):
    text = "file,age,gender,race,service_test\n{}/1.jpg,3-9,Male,East Asian,False\n"
    make(tmp_path, "train/1.jpg", "val/1.jpg", **{f"fairface_label_{s}.csv": text.format(s) for s in ("train", "val")})
    data = read_data(tmp_path, label="age", group="race")
    assert described(data) == [("3-9", "East Asian", "train"), ("3-9", "East Asian", "test")]


def test_celeba(tmp_path):
    names = " ".join(f"{point}_x {point}_y" for point in ("lefteye", "righteye", "nose"))
    texts = {
        "Anno/list_attr_celeba.txt": "2\r\nBlond_Hair Male \r\n1.jpg  1 -1\r\n2.jpg -1  1\r\n",
        "Anno/list_landmarks_align_celeba.txt": f"2\n{names}\n1.jpg 5  5 15 5 10 15\n2.jpg 25 25 35 25 30 35\n",
        "Eval/list_eval_partition.txt": "1.jpg 0\n2.jpg 2\n",
    }
    make(tmp_path, "Img/img_align_celeba/1.jpg", "Img/img_align_celeba/2.jpg", **texts)
    data = read_data(tmp_path, label="Blond_Hair", group="Male")
    assert described(data) == [("yes", "no", "train"), ("no", "yes", "test")]
    assert [picture.region.getpixel((10, 10)) for picture in data.read(np.arange(2))] == [255, 0]


def test_geode_and_ppb(tmp_path):
    make(tmp_path / "g", "images/Africa/1.jpg", **{"index.csv": "file_path,object,region\nAfrica/1.jpg,stove,Africa\n"})
    assert described(read_data(tmp_path / "g", label="object", group="region")) == [("stove", "Africa", None)]
    text = ",filename,gender,numeric,bi.fitz,country\r0,1.jpg,Female,6,darker,Senegal\r"
    make(tmp_path / "p", "imgs/1.jpg", **{"PPB-2017-metadata.csv": text})
    assert described(read_data(tmp_path / "p", label="gender", group="bi.fitz")) == [("Female", "darker", None)]


@pytest.mark.parametrize("kind", ["grey", "16-bit", "cmyk", "transparent", "rotated"])
def test_photographs_read_as_a_viewer_shows_them(tmp_path, kind):
    shown = np.full((16, 32), 255, np.uint8)
    shown[:, :16] = 100
    image, name, exif = Image.fromarray(shown), "p.png", Image.Exif()
    if kind == "16-bit":
        image = Image.fromarray(shown.astype(np.uint16) * 257)
    elif kind == "cmyk":
        image, name = image.convert("CMYK"), "p.jpg"
    elif kind == "transparent":
        image = Image.fromarray(np.dstack([np.full_like(shown, 100)] * 3 + [(shown == 100).astype(np.uint8) * 255]))
    elif kind == "rotated":
        image, name, exif[0x0112] = image.rotate(90, expand=True), "p.jpg", 6
    image.save(tmp_path / name, exif=exif)
    (picture,) = table(tmp_path, f"file,y,g\n{name},0,x\n").read(np.arange(1))
    np.testing.assert_allclose(np.asarray(picture.image), np.dstack([shown] * 3), atol=3)


@pytest.mark.parametrize("region", ["mask\nw.png,0,x,m.png", "x1,y1,x2,y2\nw.png,0,x,10,20,50,70"])
@pytest.mark.parametrize("augment", [False, True])
def test_a_region_follows_its_image_through_crops_and_flips(tmp_path, region, augment):
    inside = np.zeros((80, 120), np.uint8)
    inside[20:70, 10:50] = 1
    Image.fromarray(inside).save(tmp_path / "m.png")
    Image.fromarray(inside * 255).save(tmp_path / "w.png")
    torch.manual_seed(0)
    batch = Preprocessor(tiny()).batch(table(tmp_path, f"file,y,g,{region}\n"), np.zeros(12, int), augment)
    assert torch.equal(batch.regions, batch.images[:, 0] > 0) and batch.regions.any()
    assert (len(batch.regions.unique(dim=0)) > 1) == augment


def test_a_box_in_fractions_or_with_a_decimal_comma_is_refused(tmp_path):
    with pytest.raises(UserError, match="its y1 is '2,5'"):
        table(tmp_path, "file;y;g;x1;y1;x2;y2\na.png;0;x;1;2,5;30;30\n")
    with pytest.raises(UserError, match="in pixels"):
        table(tmp_path, "file,y,g,x1,y1,x2,y2\na.png,0,x,0.1,0.1,0.6,0.6\n")


def test_hugging_face_and_torch_data_sets():
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["dog", "cat"]), group=datasets.Value("string")
    )
    columns = {"image": [Image.new("L", (8, 8), grey) for grey in (0, 9)], "label": [0, 1], "group": ["x", None]}
    data = from_dataset(datasets.DatasetDict(validation=datasets.Dataset.from_dict(columns, features)))
    assert described(data) == [("dog", "x", "val"), ("cat", None, "val")]

    tensors = torch.utils.data.TensorDataset(torch.rand(2, 3, 8, 8), torch.tensor([1, 0]), torch.tensor([5, 6]))
    assert described(from_dataset(tensors, image=0, label=1, group=2)) == [("1", "5", None), ("0", "6", None)]
    with pytest.raises(UserError, match="normalisation"):
        from_dataset([(torch.randn(3, 8, 8), 0, 0)], image=0, label=1, group=2)


@seeded
@given(st.lists(st.integers(0, 200), min_size=1, max_size=300), st.randoms(use_true_random=False))
def test_splits_keep_copies_together_and_ignore_row_order(numbers, random):
    def split(numbers):
        chosen = complete_splits(None, np.array(numbers) % 4, np.array(numbers).astype("U16"), seed=0)
        return set(zip(numbers, chosen, strict=True))

    pairs = split(numbers)
    assert len(pairs) == len(set(numbers))
    assert pairs == split(random.sample(numbers, len(numbers)))
    assert {number % 4 for number, part in pairs if part == "train"} == {number % 4 for number in numbers}


def test_validation_rows_are_carved_from_training_rows_only():
    given_splits = np.array(["train"] * 100 + ["test"] * 20, object)
    splits = complete_splits(given_splits, np.zeros(120, int), np.arange(120).astype("U16"), seed=0)
    assert pd.Series(splits[:100]).value_counts().to_dict() == {"train": 85, "val": 15}
    assert set(splits[100:]) == {"test"}


def test_a_thousand_is_not_one():
    assert encode(pd.Series(["1", "1,000", "1.000", "1,0", "1.00"]))[0].tolist() == [0, 1, 2, 0, 0]


def test_kaggles_celeba(tmp_path):
    texts = {
        "list_attr_celeba.csv": "image_id,Blond_Hair,Male\n1.jpg,1,-1\n2.jpg,-1,1\n",
        "list_eval_partition.csv": "image_id,partition\n1.jpg,0\n2.jpg,2\n",
    }
    make(tmp_path, *(f"img_align_celeba/img_align_celeba/{n}.jpg" for n in (1, 2)), **texts)
    assert described(read_data(tmp_path, label="Blond_Hair", group="Male")) == [
        ("yes", "no", "train"),
        ("no", "yes", "test"),
    ]
    (tmp_path / "list_attr_celeba.csv").rename(tmp_path / "attributes.csv")
    with pytest.raises(UserError, match=r"single class 'img_align_celeba'.*attributes\.csv"):
        read_data(tmp_path, label="Blond_Hair", group="Male")


def test_a_hugging_face_image_folder(tmp_path):
    texts = {
        "train/metadata.csv": "file_name,y,g\na.png,0,x\n",
        "test/metadata.jsonl": '{"file_name": "a.png", "y": 1, "g": "z"}',
    }
    data = read_data(make(tmp_path, "train/a.png", "test/a.png", "test/b.png", **texts), label="y", group="g")
    assert described(data) == [("1", "z", "test"), ("0", "x", "train")]
    assert data.left_out == (("test/b.png", "not in the metadata"),)


def test_the_person_column_is_found_by_name_or_given(tmp_path):
    text = "file,y,g,Subject,owner,Patient ID\na.png,0,x,cat,1,7\nb.png,1,x,cat,2,7.0\nc.png,1,x,dog,2,\n"
    assert table(tmp_path, text).people.tolist() == ["7", "7", ""]
    assert table(tmp_path, text, person="Owner").people.tolist() == ["1", "2", "2"]
    assert table(tmp_path, text, person="none").person is None
