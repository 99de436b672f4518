"""A judge and a segmenter for models that draw nobody."""

import torch

from efa_diffusers import Perception, make_fair
from tests.efa.training_job import left_half


class Scripted:
    """Answers each look with the next list of labels, and "white" once they run out. It keeps what it was shown."""

    def __init__(self, *answers, segment=left_half, **others):
        self.answers, self.others, self.shown = list(answers), others, []
        self.perception = Perception(judge=self.judge, segment=segment, judge_name="scripted", segmenter_name="left")

    def judge(self, images):
        self.shown.append(images)
        races = self.answers.pop(0) if self.answers else ["white"] * len(images)
        return {"race": races} | {axis: [label] * len(images) for axis, label in self.others.items()}


def repainting(stock, *answers, **options):
    fair, script = make_fair(stock), Scripted(*answers, **options)
    fair.load_efa("race", method="repaint", perception=script.perception)
    return fair, script


def side_by_side(people):
    """A segmenter that finds this many people, who fill the image from left to right."""

    def segment(images):
        width, height = images[0].size
        return (torch.arange(width) * people // width + 1).expand(len(images), height, -1).clone()

    return segment
