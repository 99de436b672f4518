import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import efa_diffusers.cli", "torch"),
        ("import vit_headfair", "diffusers"),
        ("from efa_diffusers import load_demo", "timm"),
    ],
)
def test_nothing_imports_more_than_it_needs(code, absent):
    subprocess.run([sys.executable, "-c", f"import sys; {code}; assert {absent!r} not in sys.modules"], check=True)
