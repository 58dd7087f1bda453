"""`autograd-lens demo` and `autograd-lens doctor`. Each returns the exit status."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch

from autograd_lens import ops
from autograd_lens.api.saving import package_version
from autograd_lens.errors import ArgumentError, LensError, UnavailableError
from autograd_lens.ops import compiler
from autograd_lens.ops.backends import native_kernels
from autograd_lens.render import bundles, svg

EXTENSION = "autograd-lens"

_PACKAGE = Path(__file__).resolve().parent.parent
_LESSONS_FOLDER = "autograd-lens-lessons"
_NO_SERVER = "unknown: run this where the Jupyter server is installed"
_OLDEST_JUPYTERLAB = (4, 2)
_OLDEST_ANYWIDGET = (0, 9)
_BUNDLES = ("loader", "lens", "explorers", "page", "plotly", "graphviz")
_LIBRARIES = ("anywidget", "ipywidgets", "graphviz", "matplotlib", "numpy", "plotly", "pyyaml")


def split_demo_words(words: list[str]) -> tuple[str, list[str]]:
    """The folder, and the words for JupyterLab. In ``--port 8899``, 8899 is no folder."""
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        if not word.startswith("-") and not _takes_value(before):
            return word, words[:index] + words[index + 1 :]
    return _LESSONS_FOLDER, words


def _takes_value(word: str) -> bool:
    if not word.startswith("-") or "=" in word:
        return False
    _require_jupyterlab()
    from jupyterlab.labapp import LabApp

    return word.lstrip("-") not in LabApp.flags


def _require_jupyterlab() -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise UnavailableError(
            f"JupyterLab is not installed. Run `{sys.executable} -m pip install jupyterlab`."
        )


def demo(folder: str | os.PathLike[str] = _LESSONS_FOLDER, options: Sequence[str] = ()) -> int:
    """Copy the lessons into ``folder`` and open the first. ``options`` go to JupyterLab."""
    _require_jupyterlab()
    first = copy_lessons(Path(folder).expanduser().absolute())[0]
    print(f"The lessons are in {first.parent}.", flush=True)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={first.parent}"]
    command.append(f"--LabApp.default_url=/lab/tree/{first.name}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    if os.name == "posix":
        # JupyterLab takes this process's place, and so gets Ctrl+C, and torch's memory is returned.
        os.execv(sys.executable, [*command, *options])
    return subprocess.call([*command, *options])


def copy_lessons(folder: Path) -> list[Path]:
    """A lesson that is already there may hold the reader's answers, and stays as it is."""
    installed, cloned = _PACKAGE / "notebooks", _PACKAGE.parent / "notebooks"
    lessons = sorted(installed.glob("*.ipynb")) or sorted(cloned.glob("*.ipynb"))
    if not lessons:
        raise UnavailableError(f"{installed} has no lessons. Install autograd-lens again.")
    copies = [folder / lesson.name for lesson in lessons]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for lesson, copy in zip(lessons, copies, strict=True):
            if not copy.exists():
                shutil.copyfile(lesson, copy)
    except OSError as error:
        raise ArgumentError(
            f"Cannot copy the lessons to {folder}: {error.strerror}. Choose another folder."
        ) from None
    return copies


def doctor() -> int:
    """Print versions, backend and extension state. The status is 1 if something needs mending."""
    checks: dict[str, Callable[[], str]] = {
        "autograd-lens": lambda: f"{package_version()} in {_PACKAGE}",
        "Python": lambda: f"{platform.python_version()} at {sys.executable}",
        "torch": lambda: torch.__version__,
        "libraries": _libraries,
        "CPU backend": _cpu_backend,
        "CUDA backend": lambda: ops.backend("cuda") if torch.cuda.is_available() else "no GPU",
        "views": _views,
        "SVG and PNG": _pictures,
        "JupyterLab": lambda: _version("jupyterlab") or "not in this environment",
        "Notebook": lambda: _version("notebook") or "not in this environment",
        "widget support": _widget_support,
        "extension": _extension,
    }
    status = 0
    for name, check in checks.items():
        try:
            print(f"{name:14} {check()}")
        except LensError as error:
            print(f"{name:14} PROBLEM: {error}")
            status = 1
    return status


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _libraries() -> str:
    if missing := [name for name in _LIBRARIES if _version(name) is None]:
        raise UnavailableError(
            f"The widgets lack libraries. Run `pip install {' '.join(missing)}`."
        )
    return ", ".join(f"{name} {_version(name)}" for name in _LIBRARIES)


def _cpu_backend() -> str:
    backend, kernels = ops.backend("cpu"), native_kernels()
    if backend == "native" and kernels is not None:
        return f"native ({kernels.path.name})"
    if not compiler.is_supported():
        return f"{backend} (there is no native one for Windows)"
    return f"{backend} (slower; the native one is built on install, if there is a C++ compiler)"


def _views() -> str:
    for name in _BUNDLES:
        bundles.read_bundle(name)
    return "built"


def _pictures() -> str:
    svg.draw("digraph { a -> b }", "svg")
    return f"pygraphviz {_version('pygraphviz')}"


class _LabExtension(NamedTuple):
    version: str
    folder: Path
    enabled: bool


def _lab_extension(name: str) -> _LabExtension | None:
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_page_config

    folders = jupyter_path("labextensions")
    manifests = (Path(folder, name, "package.json") for folder in folders)
    if (manifest := next(filter(Path.exists, manifests), None)) is None:
        return None
    version = json.loads(manifest.read_text(encoding="utf-8"))["version"]
    disabled = get_page_config(folders).get("disabledExtensions", [])
    return _LabExtension(version, manifest.parent, name not in disabled)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _widget_support() -> str:
    """The server's halves of ipywidgets and anywidget, without which no lens is drawn."""
    if _version("jupyterlab") is None:
        return _NO_SERVER
    found = []
    for name, package, oldest in (
        ("@jupyter-widgets/jupyterlab-manager", "jupyterlab-widgets", ()),
        ("anywidget", "anywidget", _OLDEST_ANYWIDGET),
    ):
        extension = _lab_extension(name)
        if extension is None or _release(extension.version) < oldest:
            state = f"has only {name} {extension.version}" if extension else f"lacks {name}"
            raise UnavailableError(f"JupyterLab {state}. Run `pip install --upgrade {package}`.")
        if not extension.enabled:
            raise UnavailableError(f"{name} is off. Run `jupyter labextension enable {name}`.")
        found.append(f"{name} {extension.version}")
    return ", ".join(found)


def _extension() -> str:
    if (lab := _version("jupyterlab")) is None:
        return _NO_SERVER
    if _release(lab) < _OLDEST_JUPYTERLAB:
        raise UnavailableError("It needs JupyterLab 4.2. Run `pip install --upgrade jupyterlab`.")
    if (extension := _lab_extension(EXTENSION)) is None:
        raise UnavailableError("JupyterLab does not find it. Install autograd-lens again.")
    if not extension.enabled:
        remedy = f"`jupyter labextension enable {EXTENSION}` turns it on"
        return f"{extension.version}, disabled ({remedy})"
    return f"{extension.version}, enabled, in {extension.folder}"
