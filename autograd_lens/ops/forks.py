"""Staying alive after a fork. The child inherits OpenMP's pool but not its threads, so the thread
that forked waits forever if it enters a parallel region, torch's own included.
"""

from __future__ import annotations

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")
_FORKED_WITHOUT_EXEC = 0x40
_IMPORTED_BY = os.getpid()


def may_be_forked() -> bool:
    """The fork may have come before this module was imported, so ask the kernel."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        # macOS and Windows have no /proc. Of forks before the import, multiprocessing's show.
        method = multiprocessing.parent_process() and multiprocessing.get_start_method()
        return os.getpid() != _IMPORTED_BY or method == "fork"
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def fork_safe(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """In a forked child, run ``function`` on a new thread, which gets a pool of its own."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if not may_be_forked():
            return function(*args, **kwargs)
        outcome: Future[_T] = Future()

        def work() -> None:
            try:
                outcome.set_result(function(*args, **kwargs))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work).start()
        return outcome.result()

    return call
