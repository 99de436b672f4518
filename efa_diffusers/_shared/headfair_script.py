"""The `headfair` script. It stands outside `vit_headfair`, whose import takes seconds to register models with timm."""

import importlib
import importlib.util
import sys


def main() -> None:
    # An empty package: its modules can be imported one by one, and its `__init__` never runs.
    spec = importlib.util.find_spec("vit_headfair")
    assert spec is not None
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    importlib.import_module("vit_headfair.cli").main()
