"""Joins the processes that `accelerate launch` started."""

from typing import Any

import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import parse_flag_from_env


def join_processes() -> PartialState:
    """accelerate joins CPU processes only when told that they are on a CPU. Otherwise each would think itself alone."""
    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available())


def new_accelerator(**options: Any) -> Accelerator:
    join_processes()
    return Accelerator(**options)
