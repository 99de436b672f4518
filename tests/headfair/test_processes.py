"""Two real processes, through the shared loop. Run as a script, this file is one of them."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import vit_headfair
from efa_diffusers._shared.loop import Schedule, fit
from efa_diffusers._shared.processes import new_accelerator
from tests.headfair.world import examples, shortcut_model
from tests.launching import launch_two


def work(folder):
    accelerator = new_accelerator()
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
    launch_two(f"-m tests.headfair.test_processes {tmp_path}")
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    draws = torch.cat([first.pop("draw"), second.pop("draw")])
    assert draws[0] != draws[1]
    torch.testing.assert_close(first["probe"][0], -draws.mean())
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["worst"] >= 0.9


if __name__ == "__main__":
    work(Path(sys.argv[1]))
