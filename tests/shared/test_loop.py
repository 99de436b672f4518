import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from safetensors.torch import load_file

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.loop import Schedule, fit


def run(checkpoint=None, die_at=None, scale=1.0):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.1), torch.nn.Linear(4, 1))
    state = {"losses": torch.zeros(30)}

    def loss_at(step):
        if step == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs = torch.randn(16, 4)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        state["losses"][step] = loss.detach()
        return scale * loss

    optimizer, schedule = torch.optim.AdamW(model.parameters(), 0.1), Schedule(steps=30, checkpoint_every=10)
    fit(model, optimizer, loss_at, schedule, accelerator=Accelerator(), checkpoint=checkpoint, state=state)
    return model.state_dict() | state


def test_a_killed_run_resumes_exactly(tmp_path):
    checkpoint = tmp_path / "run.safetensors"
    assert subprocess.run([sys.executable, __file__, checkpoint]).returncode == -signal.SIGKILL
    assert load_file(checkpoint)["state/losses"].count_nonzero() == 10
    whole = run()
    torch.testing.assert_close(run(checkpoint), whole, rtol=0, atol=0)
    assert whole["losses"][-1] < whole["losses"][0] / 4


def test_divergence_stops_the_run():
    with pytest.raises(UserError, match="diverged at step 1"):
        run(scale=torch.inf)


def test_a_damaged_checkpoint_is_explained(tmp_path):
    (tmp_path / "cut").write_bytes(b"half")
    with pytest.raises(UserError, match="Cannot resume"):
        run(tmp_path / "cut")


if __name__ == "__main__":
    run(Path(sys.argv[1]), die_at=17)
