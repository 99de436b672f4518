import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw

from efa_diffusers.perception.crops import person_crop, whole_person

HEAD, BODY = (255, 0, 0), (0, 0, 255)


def figure(head, *limbs):
    image = Image.new("RGB", (512, 512))
    for limb in limbs:
        ImageDraw.Draw(image).rectangle(limb, BODY)
    ImageDraw.Draw(image).ellipse(head, HEAD)
    return image, torch.from_numpy(np.asarray(image).any(2))


def pixels(image, colour):
    return (np.asarray(image) == colour).all(2).sum()


STANDING = (380, 100, 420, 150), (355, 148, 445, 300), (365, 300, 395, 500), (405, 300, 435, 500)
POSES = {
    "standing": STANDING,
    "waving": (*STANDING, (341, 10, 355, 170)),
    "bust": ((170, 120, 340, 350), (90, 340, 420, 511)),
    "close": ((40, -30, 470, 560),),
    "lying": ((20, 400, 70, 440), (68, 375, 230, 465), (230, 400, 480, 450)),
}


@pytest.mark.parametrize("pose", POSES)
def test_the_crop_holds_the_whole_head_and_carries_the_whole_person(pose):
    image, mask = figure(*POSES[pose])
    crop = person_crop(image, mask)
    assert pixels(crop, HEAD) == pixels(image, HEAD)
    assert pixels(whole_person(crop), BODY) == pixels(image, BODY)
    assert pose == "lying" or pixels(crop, HEAD) > 0.12 * crop.width * crop.height


def test_a_coarser_mask_frames_the_same_head():
    image, mask = figure(*STANDING)
    crop = person_crop(image, mask[::8, ::8])
    assert pixels(crop, HEAD) == pixels(image, HEAD) and crop.width < 130


def test_an_empty_mask_gives_the_whole_image():
    image, mask = figure(*STANDING)
    assert whole_person(person_crop(image, torch.zeros_like(mask))) is image


@given(arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40))), st.integers(1, 20))
def test_any_mask_gives_a_picture_from_inside_the_image(mask, scale):
    image = Image.new("RGB", (scale * mask.shape[1], scale * mask.shape[0]), HEAD)
    crop = person_crop(image, torch.from_numpy(mask))
    assert pixels(crop, HEAD) == crop.width * crop.height > 0
