import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.loop import Schedule, fit


def run(checkpoint=None, die_at=None, scale=1.0):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.1), torch.nn.Linear(4, 1))
    losses = {}

    def loss_at(step):
        if step == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs = torch.randn(16, 4)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        losses[step] = loss.item()
        return scale * loss

    optimizer, schedule = torch.optim.AdamW(model.parameters(), 0.1), Schedule(steps=30, checkpoint_every=10)
    fit(model, optimizer, loss_at, schedule, accelerator=Accelerator(), checkpoint=checkpoint)
    return model.state_dict(), losses


def test_a_killed_run_resumes_exactly(tmp_path):
    checkpoint = tmp_path / "run.safetensors"
    assert subprocess.run([sys.executable, __file__, checkpoint]).returncode == -signal.SIGKILL
    (whole, losses), (resumed, later_losses) = run(), run(checkpoint)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert list(later_losses) == list(range(10, 30))
    assert losses[29] < losses[0] / 4


def test_divergence_stops_the_run():
    with pytest.raises(UserError, match="diverged at step 1"):
        run(scale=torch.inf)


def scaling_accelerator():
    """As under fp16 on a GPU, where alone accelerate makes a scaler."""
    accelerator = Accelerator(cpu=True)
    accelerator.scaler = torch.amp.GradScaler("cpu")
    return accelerator


def descend(loss_of, steps, accelerator, weight=None, **options):
    """Plain gradient descent, whose steps show the gradient's size."""
    model = torch.nn.ParameterList([torch.nn.Parameter(torch.zeros(())) if weight is None else weight])
    optimizer, schedule = torch.optim.SGD(model.parameters(), 1.0), Schedule(steps=steps)
    fit(model, optimizer, lambda _: loss_of(model[0]), schedule, accelerator=accelerator, **options)
    return model[0]


def test_every_stage_learns_under_one_scaler():
    accelerator, weight = scaling_accelerator(), None
    for stage in (1, 2, 3):
        weight = descend(lambda weight: -0.25 * weight, 1, accelerator, weight)
        assert weight.item() == 0.25 * stage


def test_an_overflow_only_lowers_the_scale():
    accelerator = scaling_accelerator()
    assert descend(lambda weight: -4 * weight.half().float(), 10, accelerator).item() > 1
    assert accelerator.scaler.get_scale() == 2**13  # the first at which 4 × the scale fits fp16


@pytest.mark.parametrize(
    ("loss_of", "steps", "step"),
    [(lambda weight: weight * torch.nan, 200, 1), (torch.sqrt, 200, 17), (torch.sqrt, 5, 5)],
    ids=["the loss", "the gradient at any scale", "every step of a short run"],
)
def test_a_scaler_does_not_hide_what_is_not_finite(loss_of, steps, step):
    with pytest.raises(UserError, match=f"diverged at step {step}:.*bf16"):
        descend(loss_of, steps, scaling_accelerator())


def test_a_step_that_is_tried_again_keeps_nothing_of_its_first_try():
    failures = [MemoryError]

    def parts(weight):
        yield -0.25 * weight
        if failures:
            raise failures.pop()
        yield -0.125 * weight

    def attempt(backward):
        try:
            return backward()
        except MemoryError:
            return backward()

    assert descend(parts, 1, Accelerator(cpu=True), attempt=attempt).item() == 0.375


def test_a_damaged_checkpoint_is_explained(tmp_path):
    (tmp_path / "cut").write_bytes(b"half")
    with pytest.raises(UserError, match="Cannot resume"):
        run(tmp_path / "cut")


if __name__ == "__main__":
    run(Path(sys.argv[1]), die_at=17)
