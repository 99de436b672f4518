"""Progress bars that suit both a terminal and a redirected log."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import std
from tqdm.auto import tqdm

SECONDS_BETWEEN_LOG_LINES = 30.0


def is_watched() -> bool:
    """Whether a bar can be redrawn in place: on a terminal, or in a notebook."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class _LogLines(std.tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # tqdm passes "" to wipe a bar
            print(self, file=self.fp, flush=True)
        return False

    def close(self) -> None:
        if not self.disable and self.last_print_t > self.start_t and self.n > self.last_print_n:
            self.display()
        super().close()


def progress(iterable: Iterable[Any] | None, description: str, total: int | None = None, **options: Any) -> std.tqdm:
    """A tqdm bar. In a log it is one plain line every half minute, so a quick job writes nothing there.

    Args:
        iterable: What to go through, or None to call `update` by hand.
        description: The job's name.
        total: The number of steps, if `iterable` has no length.
        options: tqdm's own, such as `unit`, `initial`, `leave` and `disable`.
    """
    if is_watched():
        return tqdm(iterable, description, total, **options)
    in_a_log = {
        "delay": SECONDS_BETWEEN_LOG_LINES,
        "mininterval": SECONDS_BETWEEN_LOG_LINES,
        "miniters": 1,
        "leave": False,
        "ncols": 0,  # the figures, without the bar
    }
    return _LogLines(iterable, description, total, **options | in_a_log)
