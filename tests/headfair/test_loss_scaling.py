import accelerate
import torch

from tests.headfair.world import quickly, shortcut_model


def test_every_stage_learns_as_much_with_a_gradient_scaler_as_without(monkeypatch):
    plain = quickly(shortcut_model(), settings={"tune": "all"}).model
    scaler, make = torch.amp.GradScaler("cpu"), accelerate.Accelerator.__init__

    def as_under_fp16_on_a_gpu(accelerator, *args, **kwargs):
        make(accelerator, *args, **kwargs)
        accelerator.scaler = scaler

    monkeypatch.setattr(accelerate.Accelerator, "__init__", as_under_fp16_on_a_gpu)
    scaled = quickly(shortcut_model(), settings={"tune": "all"}).model
    assert scaler.state_dict()["_growth_tracker"] >= 10  # the steps that it took part in
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict())
