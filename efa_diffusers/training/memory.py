"""Fits a training step to the card. However it is cut up, its gradient is the same."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from .._shared.errors import UserError
from ..hosts import host_of
from ..runs.memory import Batcher, is_out_of_memory

_IMAGES_AN_EXAMPLE = 3
"""Guided images that take the memory of one example with its gradients. A test counts it on the real architectures."""
log = logging.getLogger(__name__)


class StepBatcher(Batcher):
    """`size` examples go through the denoiser at once."""

    def __init__(self, pipe: Any, options: Mapping[str, Any], most: int | None = None) -> None:
        super().__init__(pipe, {**options, "height": _IMAGES_AN_EXAMPLE * options["height"]}, most)
        self._denoiser = host_of(pipe).plain_denoiser

    def attempt(self, backward: Callable[[], Tensor]) -> Tensor:
        """Halves `size` while `backward` runs out of memory, and at last switches gradient checkpointing on."""
        try:
            return next(self.run(range(self.size), lambda _: backward()))
        except UserError as error:
            if not (error.__cause__ and is_out_of_memory(error.__cause__)) or self._denoiser.is_gradient_checkpointing:
                raise
        log.warning("EFA: one example's gradients do not fit in memory. Going on with gradient checkpointing.")
        self._denoiser.enable_gradient_checkpointing()
        return self.attempt(backward)
