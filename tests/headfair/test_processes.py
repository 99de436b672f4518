"""Two real processes, through the shared loop. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file

import vit_headfair
from efa_diffusers._shared.loop import Schedule, fit
from tests.headfair.world import examples, shortcut_model


def work(folder):
    accelerator = Accelerator(cpu=True)
    probe, draws = torch.nn.Linear(1, 1, bias=False), []
    probe.weight.data.zero_()

    def loss_at(_):
        draws.append(torch.rand(1))
        return probe(draws[0]).sum()

    fit(probe, torch.optim.SGD(probe.parameters(), 1), loss_at, Schedule(steps=1), accelerator=accelerator)
    settings = vit_headfair.TrainSettings(steps=15, tune="gates", batch_size=8)
    data = examples()
    data = data.take(data.source_rows > 0)  # an odd number of rows to share
    trained = vit_headfair.train(shortcut_model(), data, settings, checkpoints=folder, accelerator=accelerator)
    facts = {"draw": draws[0], "probe": probe.weight[0], "worst": torch.tensor([trained.chosen.score.worst])}
    save_file(trained.model.state_dict() | facts, folder / f"{accelerator.process_index}.safetensors")


def test_two_processes_draw_their_own_batches_and_end_with_one_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.headfair.test_processes", tmp_path]
    root = Path(__file__).parents[2]
    workers = [subprocess.Popen(command, env=shared | {"RANK": n, "LOCAL_RANK": n}, cwd=root) for n in "01"]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    draws = torch.cat([first.pop("draw"), second.pop("draw")])
    assert draws[0] != draws[1]
    torch.testing.assert_close(first["probe"][0], -draws.mean())
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["worst"] >= 0.9


if __name__ == "__main__":
    work(Path(sys.argv[1]))
