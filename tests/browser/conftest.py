"""One server and browser for the whole run, and one notebook and kernel for each module."""

from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.lab import Notebook, Server, launch_chromium, pytest_runtest_call  # noqa: F401

expect.set_options(timeout=30_000)


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture(scope="module")
def module_lab(browser, server):
    notebook = Notebook(browser, server)
    yield notebook
    notebook.close()


@pytest.fixture
def lab(module_lab):
    """The module's notebook. The test fails on a console error or a request to another host."""
    yield module_lab
    module_lab.check()
