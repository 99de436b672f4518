"""Several strokes in one image, strokes that rest, and passes that stop early."""

import diffusers
import numpy as np
import pytest
import torch

from efa_diffusers import make_fair
from efa_diffusers.hosts import host_of
from efa_diffusers.hosts.noise import clean_coefficients
from efa_diffusers.hosts.packed import unpack
from efa_diffusers.planning.call import Call
from efa_diffusers.steering.passes import Passes, Stroke
from tests.efa import tiny, tiny_transformers
from tests.efa.tiny import DOCTOR, seeded

STEPS = 6


class Canvas:
    """One image after its first pass."""

    def __init__(self, family, **keywords):
        if family in tiny_transformers.FAMILIES:
            stock, own = tiny_transformers.stock_pipeline(family), tiny_transformers.options(family)
        else:
            stock, own = tiny.stock_pipeline(family, keywords.pop("task", "")), tiny_transformers.SIZE
        self.host = host_of(fair := make_fair(stock))
        own = own | {"prompt": DOCTOR, "num_inference_steps": STEPS, "generator": seeded(), "output_type": "latent"}
        self.call = Call(fair, (), own | keywords)
        self.passes = Passes(self.host, self.call)
        self.passes.first()
        self.stock = self.latents()

    def latents(self):
        latents = self.passes.output[0]
        return (unpack(latents, self.passes.grid) if latents.ndim == 3 else latents)[0]

    def stroke(self, prompt, columns=slice(None), **fields):
        mask = torch.zeros(self.passes.grid, dtype=torch.bool)
        mask[:, columns] = True
        text = self.host.encode(prompt, **self.host.encoding_options(self.call))
        return Stroke(**{"start": 0, "guided_until": STEPS} | fields, mask=mask, text=text)

    def paint(self, *strokes, over_first=True):
        self.rows = []
        if over_first:
            self.passes.forget()
        with self.host.counting(self.rows.append):
            self.passes.again({0: strokes})
        return self.latents()


def close(first, second):
    return torch.allclose(first, second, atol=1e-4 * float(second.abs().max()))


@pytest.mark.parametrize("family", ["sdxl", "flux", "z"])
def test_each_stroke_counts_inside_its_mask_and_later_ones_lie_on_top(family):
    canvas = Canvas(family)
    last = {"start": STEPS - 1}  # in one step, no stroke sees what another has done
    left, right = canvas.stroke("an old nurse", slice(5), **last), canvas.stroke("a person", slice(3, 9), **last)
    only_left, only_right, both = canvas.paint(left), canvas.paint(right), canvas.paint(left, right)
    assert canvas.rows == ([1, 1, 1] if family == "flux" else [2, 1])  # they share the unconditional row
    assert close(both[..., :3], only_left[..., :3]) and close(both[..., 3:9], only_right[..., 3:9])
    assert not torch.equal(only_left[..., 3:5], only_right[..., 3:5])
    assert torch.equal(both[..., 9:], canvas.stock[..., 9:])


def test_a_later_pass_keeps_what_the_one_before_painted_elsewhere():
    canvas = Canvas("flux")
    once = canvas.paint(canvas.stroke("an old nurse", slice(6)))
    twice = canvas.paint(canvas.stroke("a person", slice(6, 12)), over_first=False)
    assert torch.equal(twice[..., :6], once[..., :6]) and (twice != canvas.stock).any(0).all()
    assert torch.equal(canvas.passes.moves()[-1].latents, canvas.passes.output[0])


def test_strokes_work_under_perturbed_attention():
    canvas = Canvas("sdxl", task="PAG")
    left, right = (canvas.stroke(p, c, start=STEPS - 1) for p, c in (("a nurse", slice(6)), ("a man", slice(6, 12))))
    assert close(canvas.paint(left, right)[..., :6], canvas.paint(left)[..., :6])


@pytest.mark.parametrize("family", ["sd1", "sd2", "flux", "z", "sana"])
def test_a_resting_stroke_holds_the_clean_images_difference(family):
    canvas, cleans = Canvas(family), []
    scheduler = canvas.host.pipe.scheduler
    stock_step = scheduler.step

    def step(prediction, timestep, latents, **kwargs):
        a, b = clean_coefficients(scheduler, timestep)
        cleans.append(a * latents - b * prediction)
        return stock_step(prediction, timestep, latents, **kwargs)

    scheduler.step = step
    canvas.paint()
    canvas.paint(canvas.stroke("an old nurse", slice(6), start=1, rests=frozenset({2, 3, 5})))
    differences = torch.stack(cleans[STEPS:]) - torch.stack(cleans[:STEPS])
    assert sum(canvas.rows) == 2 * 2 and not differences[0].any()
    for ran, rested in ((1, 2), (1, 3), (4, 5)):
        assert (differences[rested] - differences[ran]).abs().max() < 0.01 * differences[ran].abs().max()
    assert (differences[4] - differences[3]).abs().max() > 0.01 * differences[3].abs().max()


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
@pytest.mark.parametrize("name", ["DDIM", "EulerDiscrete", "EulerAncestralDiscrete", "EDMEuler"])
def test_the_clean_image_is_the_schedulers_own(name, prediction):
    unclipped = {"clip_sample": False} if name == "DDIM" else {}
    scheduler = getattr(diffusers, f"{name}Scheduler")(prediction_type=prediction, **unclipped)
    scheduler.set_timesteps(5)
    latents, output = torch.randn(2, 1, 4, 2, 2, generator=seeded())
    for timestep in scheduler.timesteps:
        a, b = clean_coefficients(scheduler, timestep)
        expected = scheduler.step(output, timestep, latents).pred_original_sample
        assert close(a * latents - b * output, expected)


def test_an_unfinished_pass_shows_its_predicted_clean_image():
    canvas, cleans = Canvas("sdxl", denoising_end=0.5), []
    scheduler = canvas.host.pipe.scheduler
    stock_step, (before,) = scheduler.step, canvas.passes.pictures([0])

    def step(*args, **kwargs):
        cleans.append((result := stock_step(*args, **kwargs))[1])
        return result

    scheduler.step = step
    for strokes in ((), (canvas.stroke("an old nurse"),)):
        canvas.paint(*strokes)
        shown, expected = (
            np.asarray(pictures[0], int) for pictures in (canvas.passes.pictures([0]), canvas.host.decode(cleans[-1]))
        )
        assert len(canvas.passes.timesteps) < STEPS and abs(shown - expected).max() <= 1
        assert (shown == np.asarray(before)).all() == (not strokes)
