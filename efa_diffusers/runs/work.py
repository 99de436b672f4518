"""Counts the denoiser's work, which unlike seconds is the same on every machine."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ..hosts import host_of


def counting_rows(pipe: Any, report: Callable[[int], object]) -> AbstractContextManager[Any]:
    """Inside the block, `report` gets the number of rows of each call of the denoiser."""

    def count(_module: Any, _inputs: Any, output: Any) -> None:
        report(len(output[0]))  # of the output, because the families pass their input under different names

    return host_of(pipe).denoiser.register_forward_hook(count)
