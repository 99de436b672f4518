import shutil

import diffusers
import pytest
import torch

from efa_diffusers import EFAAdapter
from efa_diffusers.adapters.config import CONFIG_FILE
from tests.efa import tiny

SD = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "timestep_spacing": "trailing"}


def unsteered_steps(fair, steps):
    def path(**efa):
        latents = []
        note = {"callback_on_step_end": lambda *step: latents.append(step[-1]["latents"]) or {}}
        tiny.run(fair, num_inference_steps=steps, efa_check=False, **note, **efa)
        return latents

    return sum(map(torch.equal, path(), path(efa_scale=0), strict=True))


@pytest.mark.parametrize(
    ("scheduler", "steps", "expected"),
    [
        # On this schedule the signal's share is 0.03 at timestep 821, where σ = 5.7.
        (diffusers.DDIMScheduler(**SD), 10, 2),  # 999, 899 | 799
        (diffusers.DDIMScheduler(**SD), 7, 1),  # 999 | 856, 713: most of the second step lies after the start
        (diffusers.EulerDiscreteScheduler(**SD, use_karras_sigmas=True), 10, 3),  # σ = 14.6, 10.5, 7.4 | 5.1
        (diffusers.DDIMScheduler(timestep_spacing="trailing"), 10, 4),  # linear betas: 0.03 is at 586
        (diffusers.EDMEulerScheduler(), 10, 4),  # σ = 80, 42, 21, 9.7 | 4.1
    ],
)
def test_the_start_is_the_same_noise_level_under_any_schedule(fair, scheduler, steps, expected):
    fair.scheduler = scheduler
    fair.efa_adapter.amend(first_signal=0.03)
    assert unsteered_steps(fair, steps) == expected


def test_a_format_1_adapter_keeps_its_timestep_when_saved_again(fair, tmp_path):
    fair.efa_adapter.amend(first_timestep=700)
    fair.efa_adapter.save(tmp_path / "new")
    old = shutil.copytree(tmp_path / "new", tmp_path / "old") / CONFIG_FILE
    old.write_text(old.read_text().replace('version": 2', 'version": 1').replace('  "first_signal": null,\n', ""))
    assert "first_signal" not in old.read_text()
    EFAAdapter.load(old.parent).save(tmp_path / "again")
    fair.load_efa(tmp_path / "again")
    assert fair.efa_adapter.config.format_version == 2
    assert unsteered_steps(fair, 10) == 3  # 901, 801, 701 | 601, although most of the third step lies after 700
