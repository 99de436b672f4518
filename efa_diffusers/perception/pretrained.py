"""Loads and runs the pretrained networks that work beside a pipeline."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.utils import logging

from .._shared.errors import UserError
from .._shared.hub import hub_errors
from .._shared.tensors import whole_weights

# One lock for all of them, so that several threads need no more memory than one. Tokenizers need it too.
_LOCK = threading.RLock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    with _LOCK, torch.no_grad():
        yield


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Hides transformers' remarks on published configs, and its bars. A download's bar still shows."""
    with _LOCK, hub_errors(name), whole_weights(f"The weights file of {name}"):
        verbosity = logging.get_verbosity()
        hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        logging.set_verbosity_error()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            logging.set_tqdm_hook(hook)


def load_network(kind: Any, name: str, **options: Any) -> Any:
    """On the CPU, from safetensors only. Call it inside `loading`."""
    # In float32, because transformers would make any other type the whole process's default while it loads.
    model, report = kind.from_pretrained(
        name, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
    )
    if missing := report["missing_keys"]:
        raise UserError(f"{name} is not a whole {type(model).__name__}: it has no weights for {min(missing)}.")
    return model.eval()


def precision_on(device: torch.device) -> torch.dtype:
    return torch.float32 if torch.device(device).type == "cpu" else torch.float16
