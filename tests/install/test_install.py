"""Builds a fresh clone and installs it as a user would: elsewhere, with no Node and no `dot`."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from tests.browser.lab import REPOSITORY, Notebook, Server, launch_chromium
from tests.browser.main_job import do_main_job

pytestmark = pytest.mark.browser

EXTENSION = "data/share/jupyter/labextensions/autograd-lens"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("install")
    yield home
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def environment(home):
    """The system's programs, without Node, Graphviz or the development environment."""
    (programs := home / "bin").mkdir()
    for folder in ("/usr/bin", "/bin"):
        for program in Path(folder).iterdir():
            link = programs / program.name
            if (
                program.name not in ("dot", "node", "nodejs", "npm", "npx")
                and not link.is_symlink()
            ):
                link.symlink_to(program)
    foreign = ("PYTHONPATH", "VIRTUAL_ENV", "JUPYTER_PATH", "JUPYTER_CONFIG_PATH", "JUPYTERLAB_DIR")
    inherited = {name: value for name, value in os.environ.items() if name not in foreign}
    return inherited | {"PATH": str(programs)}


@pytest.fixture(scope="module")
def clone(home):
    """A repository of the files as they are now, with nothing built."""
    clone = home / "clone"
    listing = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    )
    for name in listing.split("\0"):
        if (REPOSITORY / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, clone / name)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy", cwd=clone)
    return clone


@pytest.fixture(scope="module")
def dist(clone, environment):
    """What `make dist` runs: an sdist, and a wheel from that sdist."""
    run(sys.executable, "-m", "build", cwd=clone, env=environment)
    return clone / "dist"


@pytest.fixture(scope="module")
def installed(home, dist, environment):
    programs = home / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent)
    (wheel,) = dist.glob("*.whl")
    for requirement in (f"torch=={torch.__version__.partition('+')[0]}", f"{wheel}[lab]"):
        run(programs / "pip", "install", "--no-compile", requirement, cwd=home, env=environment)
    return programs


def test_the_wheel_holds_the_product_and_its_licences(dist):
    wheel = zipfile.ZipFile(*dist.glob("*.whl"))
    lessons = [f"notebooks/{path.name}" for path in (REPOSITORY / "notebooks").glob("*.ipynb")]
    for ending in ["py.typed", "licenses/LICENSE", f"{EXTENSION}/package.json", *lessons]:
        assert any(name.endswith(ending) for name in wheel.namelist()), ending
    licences = wheel.read("autograd_lens/static/THIRD-PARTY-LICENSES.txt").decode()
    for bundled in ("Graphviz", "Expat", "@hpcc-js/wasm-graphviz", "plotly.js"):
        assert f"===== {bundled}" in licences
    with tarfile.open(*dist.glob("*.tar.gz")) as sdist:
        assert not [name for name in sdist.getnames() if "node_modules" in name or ".so" in name]


def test_the_installed_demo_does_the_main_job_on_the_native_backend(home, installed, environment):
    environment = environment | {"PATH": str(installed)}
    report = run(installed / "autograd-lens", "doctor", cwd=home, env=environment)
    assert "enabled" in report and str(REPOSITORY) not in report
    command = [installed / "autograd-lens", "demo", home / "user" / "files"]
    with (
        Server(home / "user", command=command, environment=environment) as server,
        sync_playwright() as playwright,
    ):
        notebook = Notebook(launch_chromium(playwright), server)
        do_main_job(notebook)
        assert notebook.evaluate("al.ops.backend('cpu')") == "native"
        assert notebook.evaluate("al.__file__").startswith(str(home))
        notebook.run("t.save('graph.png')")
        assert (server.root / "graph.png").read_bytes().startswith(b"\x89PNG")
        notebook.save()
        notebook.page.goto(server.url)
        expect(notebook.page.get_by_role("tab", name="01-tour.ipynb")).to_be_visible(timeout=60_000)
        notebook.check()


@pytest.mark.slow
def test_pip_installs_from_git(home, clone, installed, environment):
    run(installed / "pip", "uninstall", "--yes", "autograd-lens")
    run(installed / "pip", "install", f"git+{clone.as_uri()}", cwd=home, env=environment)
    report = run(installed / "autograd-lens", "doctor", cwd=home, env=environment)
    assert "native (" in report and "enabled" in report
