"""Fits a job's batches to the card."""

import gc
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .._shared.errors import UserError
from ..hosts import host_of

MOST_AT_ONCE = 16
"""Unless the user asks for more. At a real model's size, a larger batch is no quicker."""
_GIB = 2**30
_KEPT_FREE = 1.5 * _GIB
"""For the judge and the segmenter, which may not be loaded yet, and for the kernels' own workspace."""
_NUMBERS_A_PIXEL = 640
"""What one guided image holds inside the denoiser, with room to spare. A test counts it on the real architectures."""
_ROOM_WITHOUT_A_CARD = 8 * _GIB
_SMALL_IMAGE = 256 * 256
"""Up to this many pixels, a whole batch is decoded at once."""
_ADVICE = "Lower --width and --height, use --precision fp16 or bf16, or stop other programs that use the device."
log = logging.getLogger(__name__)


def is_out_of_memory(error: BaseException) -> bool:
    # Apple's GPUs, the CPU's allocator, cuBLAS and cuDNN all raise a plain RuntimeError.
    said = isinstance(error, RuntimeError) and re.search("out of memory|can't allocate memory|ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(said)


@contextmanager
def out_of_memory_explained(advice: str = _ADVICE) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"The device ran out of memory. {advice} Finished work is kept.") from error


def free_bytes(device: torch.device) -> int:
    """What this process can still allocate, counting what torch holds in its cache."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    if device.type not in ("cuda", "xpu"):
        return _ROOM_WITHOUT_A_CARD
    card = torch.get_device_module(device)
    return card.mem_get_info(device)[0] + card.memory_reserved(device) - card.memory_allocated(device)


class Batcher:
    """Runs a pipeline's work in batches that fit, and halves them if one does not after all.

    Args:
        pipe: The pipeline, already on its device.
        options: Its calls' keywords, for the images' size.
        most: The batch size to start from. By default, what the card has room for.
    """

    def __init__(self, pipe: Any, options: Mapping[str, Any], most: int | None = None) -> None:
        host, self._pipe = host_of(pipe), pipe
        self._pixels = (options.get("height") or host.default_size) * (options.get("width") or host.default_size)
        an_image = self._pixels * _NUMBERS_A_PIXEL * host.denoiser.dtype.itemsize
        room = free_bytes(pipe._execution_device) - _KEPT_FREE
        self.most = most or MOST_AT_ONCE
        self.size = most or max(1, min(MOST_AT_ONCE, int(room // an_image)))

    def run[T, R](self, items: Sequence[T], work: Callable[[Sequence[T]], R]) -> Iterator[R]:
        """`work`'s result for each batch of the items. After running out it is called again, from scratch."""
        while items:
            batch = items[: self.size]
            try:
                with self._decoding_singly():
                    result = work(batch)
            except (RuntimeError, MemoryError) as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    with out_of_memory_explained(f"Even one image at a time does not fit. {_ADVICE}"):
                        raise
            else:
                items = items[len(batch) :]
                yield result
                continue
            # Out here, because the traceback holds the failed batch's tensors.
            self.size = len(batch) // 2
            log.warning(f"EFA: {len(batch)} images at once do not fit in memory. Going on with {self.size}.")
            self._pipe.maybe_free_model_hooks()
            gc.collect()
            if torch.accelerator.is_available():
                torch.accelerator.empty_cache()

    @contextmanager
    def _decoding_singly(self) -> Iterator[None]:
        """Decoding takes several times the denoiser's memory: 3 GiB for one SDXL image."""
        vae = self._pipe.vae
        if self._pixels <= _SMALL_IMAGE or getattr(vae, "use_slicing", True):
            yield
            return
        vae.enable_slicing()
        try:
            yield
        finally:
            vae.disable_slicing()
