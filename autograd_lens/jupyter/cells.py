"""The running cell: its host, and what is freed when it runs again."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

_releases: dict[str, list[tuple[str | None, Callable[[], None]]]] = defaultdict(list)
"""By cell, what to call, and the execution that asked for it."""
_traced_by_button: str | None = None
"""The last execution that JupyterLab's lens button started."""
_seen_jupyterlab = False


def in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel") or in_marimo()


def in_marimo() -> bool:
    return "marimo" in sys.modules and sys.modules["marimo"].running_in_notebook()


def in_jupyterlab() -> bool:
    """Also true of Notebook 7 and Voilà, which are built from it. Only a cell's request tells."""
    global _seen_jupyterlab
    _seen_jupyterlab |= "deletedCells" in _request().get("metadata", {})
    return _seen_jupyterlab or _in_voila()


def _in_voila() -> bool:
    return "VOILA_KERNEL_ID" in os.environ


def runs_unwatched() -> bool:
    """True under nbconvert, papermill and other runners with no page.

    They would store every bundle in the notebook, and export a widget that has no kernel instead
    of its stand-in. Front ends allow input, or name the cell; Voilà does neither.
    """
    no_input = _request().get("content", {}).get("allow_stdin") is False
    return no_input and cell_id() is None and not _in_voila()


def cell_id() -> str | None:
    """What the front end calls the running cell. It stays the same when the cell is edited."""
    metadata = _request().get("metadata", {})
    return metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")


def note_traced_by_button() -> None:
    global _traced_by_button
    _traced_by_button = execution_id()


def rerun_advice() -> str:
    """How to get the running cell's lens back. Run does not trace a cell that the button traced."""
    if _traced_by_button is not None and _traced_by_button == execution_id():
        return "Trace the cell again with the lens button in its toolbar"
    return "Run the cell again"


def execution_id() -> str | None:
    """Tells one run of a cell from every other."""
    return _request().get("header", {}).get("msg_id")


def release_on_rerun(release: Callable[[], None]) -> None:
    """Call `release` before the running cell runs again."""
    shell = get_ipython()
    if shell is not None and (cell := cell_id()):
        _releases[cell].append((execution_id(), release))
        shell.events.register("pre_run_cell", release_stale)


def release_stale(_info: object) -> None:
    cell = cell_id() or ""
    for execution, release in _releases.pop(cell, []):
        # Magics such as %%capture run a cell within the cell.
        if execution == execution_id():
            _releases[cell].append((execution, release))
        else:
            release()


def _request() -> dict[str, Any]:
    """The message that asked for the running cell."""
    shell: Any = get_ipython()
    return (shell.get_parent() or {}) if hasattr(shell, "kernel") else {}
