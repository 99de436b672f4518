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


def test_a_damaged_checkpoint_is_explained(tmp_path):
    (tmp_path / "cut").write_bytes(b"half")
    with pytest.raises(UserError, match="Cannot resume"):
        run(tmp_path / "cut")


if __name__ == "__main__":
    run(Path(sys.argv[1]), die_at=17)
