"""Gives a call that has no generator one of its own, so that threads share no draws and a pass can be repeated."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLOBAL_GENERATORS = threading.Lock()


def global_state(device: torch.device) -> torch.Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def _set_global_state(state: torch.Tensor, device: torch.device) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def borrowed_generator(device: torch.device) -> Iterator[torch.Generator]:
    """A copy of torch's global generator, which afterwards stands where the copy does, as if it had been used.

    Meanwhile the global one runs on an unrelated seed. If another thread draws from it, it stays on that one.
    """
    with _GLOBAL_GENERATORS:
        own = torch.Generator(device).set_state(global_state(device))
        seed = int.from_bytes(hashlib.sha256(own.get_state().numpy().tobytes()).digest()[:7])
        meanwhile = torch.Generator(device).manual_seed(seed).get_state()
        _set_global_state(meanwhile, device)
    try:
        yield own
    finally:
        with _GLOBAL_GENERATORS:
            if torch.equal(global_state(device), meanwhile):
                _set_global_state(own.get_state(), device)
