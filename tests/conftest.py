import pytest
from accelerate.state import AcceleratorState
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_adapter_store(tmp_path, monkeypatch):
    monkeypatch.setenv("EFA_HOME", str(tmp_path / "efa-home"))
    monkeypatch.delenv("EFA_HUB_REPO", raising=False)


@pytest.fixture(autouse=True)
def fresh_accelerator_state():
    """accelerate keeps the first precision that a process asks for."""
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
