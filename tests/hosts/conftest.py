"""Real hosts other than the development environment's JupyterLab. `make compat` runs these.

Each environment holds only its host, and borrows torch and the rest from the running Python.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.lab import REPOSITORY, launch_chromium, pytest_runtest_call  # noqa: F401

expect.set_options(timeout=60_000)

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("COMPAT_HOME") or CACHE / "autograd-lens-compat")


def environment(name):
    """The Python of an environment with the requirements in ``<name>.txt``."""
    folder, requirements = HOME / name, Path(__file__).with_name(f"{name}.txt")
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    borrowed = Path(sysconfig.get_path("purelib", vars={"base": folder})) / "development.pth"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        borrowed.unlink(missing_ok=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
        subprocess.run([*pip, "--no-compile", "--requirement", requirements], check=True)
        installed.write_text(requirements.read_text())
    own = [path for path in sys.path if path.endswith("site-packages")]
    borrowed.write_text("\n".join([str(REPOSITORY), *own]))
    extension = folder / "share" / "jupyter" / "labextensions" / "autograd-lens"
    extension.unlink(missing_ok=True)
    extension.symlink_to(REPOSITORY / "autograd_lens" / "labextension")
    return python


@pytest.fixture
def own_extensions(monkeypatch):
    """Keeps the development environment's JupyterLab and its extensions from a host."""
    for name in ("JUPYTER_PATH", "JUPYTER_CONFIG_PATH", "JUPYTERLAB_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def oldest():
    return environment("oldest")


@pytest.fixture(scope="session")
def others():
    return environment("others")


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)
