"""`pytest --engine-thread` runs the autograd engine on another thread, as CUDA does."""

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
