import pytest

from efa_diffusers import load_demo
from tests.efa import tiny


@pytest.fixture
def stock():
    return tiny.stock_pipeline()


@pytest.fixture
def fair(stock):
    return tiny.fair_twin(stock)


@pytest.fixture
def demo():
    pipe = load_demo()
    pipe.set_progress_bar_config(disable=True)
    return pipe
