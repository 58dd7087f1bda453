"""`pytest --engine-thread` runs the autograd engine on another thread, as CUDA does."""

import signal

import pytest

from tests.engine_thread import engine_on_thread

# A shell's background job ignores Ctrl-C, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--engine-thread", action="store_true", help=__doc__)


@pytest.fixture(scope="session", autouse=True)
def _engine_thread(request):
    if request.config.getoption("--engine-thread"):
        with engine_on_thread():
            yield
    else:
        yield
