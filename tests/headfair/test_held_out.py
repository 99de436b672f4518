"""No figure comes from an image, or a person, that the model has seen."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
from hypothesis import given, settings
from hypothesis import strategies as st

import vit_headfair
from efa_diffusers._shared.errors import UserError
from tests.headfair.world import examples, photograph, quickly, recompressed, tiny
from tests.loopback_hub import loopback_hub
from vit_headfair.data.splits import complete_splits

FAST = {"steps": 1, "prune": False}


def photographs(numbers, change=lambda image: image, **columns):
    """Three to a patient, whose label is a coin toss."""
    rows = [
        {"image": change(photograph(n)), "label": n // 3 % 2, "group": n // 6 % 2}
        | {k: v(n) for k, v in columns.items()}
        for n in numbers
    ]
    return vit_headfair.from_dataset(rows, split="split" if "split" in columns else None)


def scored(model, data, **options):
    return set(vit_headfair.audit(model, data, heads=False, **options).scores["file"])


@pytest.fixture(scope="module")
def trained():
    return quickly(tiny(num_classes=0), photographs(range(180), patient_id=lambda n: n // 3), FAST)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1, max_size=200), st.sets(st.integers(0, 40))
)
def test_a_person_is_in_one_split_and_one_who_was_seen_is_not_held_out(rows, seen):
    cells, people = np.array(rows).T
    splits = complete_splits(None, cells, people.astype("U4"), 0, np.isin(people, list(seen)))
    assert len(set(zip(people, splits, strict=True))) == len(set(people))
    assert set(splits[np.isin(people, list(seen))]) <= {"train"} and "train" in splits


def test_patients_stay_together_and_new_photographs_of_them_are_not_scored(trained):
    rows = pd.DataFrame({"person": trained.examples.people, "split": trained.examples.splits})
    assert (rows.groupby("person")["split"].nunique() == 1).all() and set(rows["split"]) == {"train", "val", "test"}
    later = photographs(range(1000, 1060), PatientID=lambda n: n - 1000)
    assert len(scored(trained.model, later)) == rows.loc[rows["split"] == "test", "person"].nunique()


def test_a_given_split_that_crosses_people_is_not_trusted():
    data = photographs(
        range(120), patient=lambda n: n // 3, split=lambda n: "test" if n % 3 == 0 or n >= 90 else "train"
    )
    assert len(scored(tiny(), data)) == 30
    assert quickly(tiny(num_classes=0), data, FAST).audit().results["rows"]["count"] == 30


def test_recompressed_training_images_are_recognised(trained, tmp_path):
    trained.save(tmp_path)
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
    assert scored(model, photographs(range(180), recompressed)) == set(trained.examples.split("test").files)


@pytest.mark.parametrize("split", [True, False])
def test_a_second_run_never_validates_on_what_the_first_one_saw(split):
    data = examples() if split else photographs(range(240))
    first = quickly(tiny(num_classes=0), data, FAST)
    second = quickly(first.model, data, FAST | {"seed": 1})
    held_out = set(second.examples.take(second.examples.splits != "train").files)
    assert held_out == set(first.examples.split("test").files)
    assert len(second.examples.split("val")) >= len(held_out) // 3 <= len(second.examples.split("test"))


def test_a_published_model_keeps_its_training_rows_out_and_publishes_none(trained, tmp_path):
    trained.save(tmp_path / "run")
    data, test_rows = photographs(range(180), patient_id=lambda n: n // 3), set(trained.examples.split("test").files)
    part = photographs(range(171), patient_id=lambda n: n // 3)
    with loopback_hub(tmp_path) as hub:
        vit_headfair.push(tmp_path / "run", "me/fair")
        published = b"".join(hub.repos["me/fair"].values())
        assert not any(text.encode() in published for text in (str(tmp_path), *data.fingerprints))
        assert len(json.loads(hub.repos["me/fair"]["config.json"])["headfair"]["runs"][0]["samples"]) < len(data) / 8
        assert scored(vit_headfair.load("me/fair"), part) == test_rows & set(part.files)
        shutil.rmtree(tmp_path / "hub-assets")  # now as on a colleague's computer
        model = vit_headfair.load("me/fair")
    assert scored(model, data) == test_rows
    assert len(scored(model, photographs(range(500, 560)))) == 60
    with pytest.raises(UserError, match="trained on some of these images"):
        scored(model, part)
