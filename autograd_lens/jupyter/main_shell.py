"""Runs a widget's work between the user's cells, never beside one.

JupyterLab's ``commsOverSubshells`` setting hands widget messages to another thread of the kernel.
Calling a node there, while a cell trains the same weights, would undo the cell's updates.
"""

from __future__ import annotations

import contextvars
import signal
import threading
from collections.abc import Callable

from IPython.core.getipython import get_ipython


def between_cells(work: Callable[[], object]) -> None:
    """Do ``work`` on the thread that runs the cells: now if this is it, or else when it is free."""
    loop = getattr(getattr(get_ipython(), "kernel", None), "io_loop", None)
    if loop is None or threading.current_thread() is threading.main_thread():
        work()
    else:
        # The context says which message any output belongs to.
        loop.add_callback(contextvars.copy_context().run, _interruptibly, work)


def _interruptibly(work: Callable[[], object]) -> None:
    """An idle kernel ignores Ctrl-C."""
    idle_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        work()
    except KeyboardInterrupt:
        pass  # It would end the kernel's event loop.
    finally:
        signal.signal(signal.SIGINT, idle_handler)
