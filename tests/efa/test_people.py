"""How a `Perception` tells the people of an image apart, with a judge and a segmenter that read colours."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from efa_diffusers import Perception, UserError
from efa_diffusers.attributes import RACE
from efa_diffusers.perception.crops import person_crop

# A figure's red is its number, and its green the place of its race.
RACES = list(RACE.values)


def picture(*figures, size=(200, 100)):
    image = Image.new("RGB", size)
    for number, race, (left, top, right, bottom) in figures:
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), (number, 1 + RACES.index(race), 0))
    return image


def segment(images):
    return np.stack([np.asarray(image)[..., 0] for image in images])


def judge(images):
    """The race that covers most of what it is shown."""
    counts = [np.bincount(np.asarray(image)[..., 1].ravel())[1 : 1 + len(RACES)] for image in images]
    return {"race": [RACES[each.argmax()] for each in counts]}


def perception(judge=judge, segment=segment):
    return Perception(judge=judge, segment=segment, judge_name="colours", segmenter_name="colours")


def races(people):
    return [person.labels.get("race") for person in people]


THREE = picture((7, "black", (10, 20, 40, 100)), (1, "white", (130, 10, 190, 100)), (200, "asian", (60, 20, 95, 100)))


def test_each_person_is_judged_alone_and_they_come_from_left_to_right():
    three, nobody, one = perception().look_at_people([THREE, picture(), picture((1, "indian", (0, 0, 30, 90)))], [RACE])
    assert (races(three), nobody, races(one)) == (["black", "asian", "white"], [], ["indian"])
    assert [person.box for person in three] == [(10, 20, 40, 100), (60, 20, 95, 100), (130, 10, 190, 100)]
    assert three[0].mask.dtype == torch.bool


def test_a_neighbour_who_fills_most_of_the_crop_is_not_the_one_judged():
    sides = (1, "white", (20, 0, 85, 100)), (3, "white", (115, 0, 180, 100))
    image = picture(*sides, (2, "black", (94, 10, 106, 60)), (2, "black", (70, 60, 130, 100)))
    assert judge([person_crop(image, torch.tensor(segment([image])[0] == 2))])["race"] == ["white"]
    assert races(perception().look_at_people([image], [RACE])[0]) == ["white", "black", "white"]


def test_people_too_small_to_judge_are_counted_and_not_judged():
    behind = picture((1, "black", (70, 10, 130, 100)), (2, "white", (10, 40, 20, 70)))
    speck = picture((1, "white", (10, 40, 14, 52)))
    assert list(map(races, perception().look_at_people([behind, speck], [RACE]))) == [[None, "black"], [None]]
    assert races(perception(judge=None).look_at_people([speck], [RACE])[0]) == [None]


def test_a_crowd_behind_the_subject_or_a_passer_by_does_not_confuse_the_judge():
    crowd = [(2 + place, "white", (x, 30, x + 14, 100)) for place, x in enumerate((20, 40, 145, 165))]
    images = [
        picture((9, "black", (85, 20, 115, 100)), *crowd),
        picture((2, "asian", (80, 20, 120, 100)), (1, "white", (0, 0, 45, 100))),
    ]
    assert judge(images)["race"] == ["white", "white"]
    assert races(perception().look(images, [RACE])) == ["black", "asian"]
    assert perception().main_people(images).sum((1, 2)).tolist() == [30 * 80, 40 * 80]


def test_a_boolean_mask_is_one_person_whose_judge_sees_the_whole_image():
    shown = []
    own = perception(lambda images: shown.extend(images) or judge(images), lambda images: segment(images) > 0)
    ((person,),) = own.look_at_people([THREE], [RACE])
    assert (person.box, shown) == ((10, 10, 190, 100), [THREE])


def test_images_may_differ_in_size_and_there_may_be_none():
    small = picture((1, "indian", (5, 5, 25, 50)), size=(50, 50))
    assert list(map(len, perception().look_at_people([THREE, small, THREE], [RACE]))) == [3, 1, 3]
    assert perception().look([], [RACE]) == perception().look_at_people([], [RACE]) == []


def test_a_segmenter_that_gives_probabilities_is_refused():
    with pytest.raises(UserError, match="booleans or integers"):
        perception(segment=lambda images: segment(images) / 255).look_at_people([THREE], [RACE])
