"""Reads images in worker processes, ahead of the model that waits for them."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from efa_diffusers._shared.errors import UserError

WORKERS_VARIABLE = "HEADFAIR_WORKERS"
MAX_DEFAULT_WORKERS = 8
_SECONDS_WORTH_WORKERS = 1.0


def worker_count(*, beside_cpu_model: bool) -> int:
    if chosen := os.environ.get(WORKERS_VARIABLE):
        if not chosen.isdecimal():
            raise UserError(f"{WORKERS_VARIABLE} must be a whole number, not {chosen!r}.")
        return int(chosen)
    cores = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(MAX_DEFAULT_WORKERS, cores // 2 if beside_cpu_model or cores == 1 else cores)


@dataclass
class _Jobs(Dataset):
    function: Callable[[Any], Any]
    jobs: Sequence[Any]

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.function(self.jobs[index])
        except (UserError, OSError) as error:  # DataLoader would put a traceback into the message
            return error


def in_order[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job], workers: int) -> Iterator[Result]:
    """`map`, through workers if the first job shows that they repay their start.

    `function` must not use torch's global generator. Arrays come back through a pipe, where tensors would need
    shared memory, of which containers have little.
    """
    started = time.perf_counter()
    first, rest = [function(job) for job in jobs[:1]], jobs[1:]
    is_quick = (time.perf_counter() - started) * len(rest) < _SECONDS_WORTH_WORKERS
    yield from first
    if is_quick or not workers:
        yield from map(function, rest)
    elif sys.platform != "linux" or multiprocessing.current_process().daemon:
        # Without fork, each worker would import torch and rerun the caller's script. Decoding releases the GIL.
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(function, rest, buffersize=2 * workers)
    else:
        for result in DataLoader(
            _Jobs(function, rest),
            batch_size=None,
            num_workers=workers,
            collate_fn=lambda result: result,
            multiprocessing_context="fork",
            generator=torch.Generator(),
        ):
            if isinstance(result, Exception):
                raise result
            yield result
