"""What belongs to a notebook cell, and is freed when that cell runs again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

_releases: dict[str, list[tuple[str | None, Callable[[], None]]]] = defaultdict(list)
"""By cell, what to call, and the execution that asked for it."""


def in_notebook() -> bool:
    return getattr(get_ipython(), "kernel", None) is not None


def execution_id() -> str | None:
    """Tells one run of a cell from every other."""
    return _request().get("header", {}).get("msg_id")


def release_on_rerun(release: Callable[[], None]) -> None:
    """Call `release` before the running cell runs again."""
    shell = get_ipython()
    if shell is not None and (cell := _request().get("metadata", {}).get("cellId")):
        _releases[cell].append((execution_id(), release))
        shell.events.register("pre_run_cell", release_stale)


def release_stale(_info: object) -> None:
    cell = _request().get("metadata", {}).get("cellId")
    for execution, release in _releases.pop(cell, []):
        # Magics such as %%capture run a cell within the cell.
        if execution == execution_id():
            _releases[cell].append((execution, release))
        else:
            release()


def _request() -> dict[str, Any]:
    """The message that asked for the running cell."""
    shell: Any = get_ipython()
    return (shell.get_parent() or {}) if in_notebook() else {}
