"""The imitated hosts' tests, on a real kernel with the versions that Colab and Kaggle pin."""

import subprocess

import pytest

from tests.browser.lab import REPOSITORY
from tests.browser.test_imitated_hosts import *  # noqa: F403


@pytest.fixture(scope="module")
def python(oldest):
    return oldest


def test_the_kernels_own_tests_pass_on_the_oldest_libraries(oldest, own_extensions):
    tests = ["tests/jupyter/test_magics.py", "tests/platform/test_stand_in.py"]
    command = [oldest, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]
