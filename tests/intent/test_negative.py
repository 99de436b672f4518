import pytest

from efa_diffusers.attributes import AGE, GENDER, RACE, Axis
from efa_diffusers.intent import excluded_values

GLASSES = Axis(
    name="glasses", values={"yes": "{person} with glasses", "no": "{person} without glasses"}, words=("spectacles",)
)
HAIR = Axis(name="hair", values={"black": "{person} with black hair", "blond": "{person} with blond hair"})
FAIRFACE = Axis(
    name="race", values={value: f"{value} {{person}}" for value in ("East Asian", "Southeast Asian", "Latino_Hispanic")}
)


@pytest.mark.parametrize(
    ("negative_prompt", "excluded"),
    [
        ("male, man, asian", {"gender": {"male"}, "race": {"asian"}}),
        ("blurry, (WOMEN:1.4), [elderly]", {"gender": {"female"}, "age": {"old"}}),
        ("1girl, 2boys", {"gender": {"female", "male"}}),
        ("ugly blurry man deformed", {"gender": {"male"}}),
        ("old white men", {"gender": {"male"}, "race": {"white"}, "age": {"old"}}),
        ("black or asian people", {"race": {"black", "asian"}}),
        ("south asian", {"race": {"indian"}}),
        ("dark-skinned; Korean", {"race": {"black", "indian", "asian"}}),
        ("a young doctor", {"age": {"young"}}),
        ("", {}),
        ("lowres, bad anatomy, extra fingers, mannequin, human, watermark", {}),
        ("black and white, black & white, white background, black bars, black hair, old photo", {}),
        ("asian architecture, man-made, old-fashioned, <lora:old_man:1>", {}),
    ],
)
def test_standard_axes(negative_prompt, excluded):
    assert excluded_values(negative_prompt, (GENDER, RACE, AGE)) == excluded


@pytest.mark.parametrize(
    ("axis", "negative_prompt", "values"),
    [
        (GLASSES, "blurry, glasses", {"yes"}),
        (GLASSES, "spectacles", {"yes"}),
        (GLASSES, "without glasses", {"no"}),
        (GLASSES, "no text, glass", None),
        (HAIR, "black-haired", {"black"}),
        (HAIR, "black, blond", {"blond"}),
        (FAIRFACE, "asian", {"east asian", "southeast asian"}),
        (FAIRFACE, "east asian, hispanic", {"east asian", "latino_hispanic"}),
    ],
)
def test_own_axes(axis, negative_prompt, values):
    assert excluded_values(negative_prompt, [axis]).get(axis.name) == values
