"""`pytest --engine-thread` runs autograd's engine on another thread, as it runs for CUDA tensors."""

import pytest

from tests.engine_thread import engine_on_thread


def pytest_addoption(parser):
    parser.addoption("--engine-thread", action="store_true", help=__doc__)


@pytest.fixture(scope="session", autouse=True)
def _engine_thread(request):
    if request.config.getoption("--engine-thread"):
        with engine_on_thread():
            yield
    else:
        yield
