"""Runs a command line whose subcommands are dataclasses with a `run` method."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from .errors import UserError


@dataclass(frozen=True, kw_only=True)
class PushArguments:
    folder: tyro.conf.Positional[Path]
    repo: tyro.conf.Positional[str]
    """owner/name"""
    public: bool = False
    """A new repository is private unless this is given."""


def launch(program: str, description: str, commands: Mapping[str, Any], arguments: Sequence[str] | None) -> None:
    # Full collections over the objects that torch's imports make cost seconds. The last one, at exit, has to run:
    # after gc.freeze(), triton's bindings report all their objects as leaked.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    if not sys.stderr.isatty():
        # tqdm reads these when it is imported. In a log, other libraries' bars then show only if they take long.
        for option in ("TQDM_DELAY", "TQDM_MININTERVAL"):
            os.environ.setdefault(option, "30")
    try:
        tyro.extras.subcommand_cli_from_dict(
            dict(commands), prog=program, description=description, args=arguments
        ).run()
    except (UserError, OSError) as error:
        sys.exit(f"{program}: {error}")
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        sys.exit(130)
