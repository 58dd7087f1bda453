"""The signals and the output of the process that ``check`` shares with the user's program."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Self, TextIO

from autograd_lens.api.scripts import Program


class Termination:
    """Makes SIGTERM end the program as Ctrl-C does, and lets a report that has begun finish.

    A second SIGTERM kills the process at once.
    """

    def __init__(self, program: Program) -> None:
        self.signal: int | None = None
        self._program = program

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._receive)
            # multiprocessing ends its workers with SIGTERM, and they must simply die.
            if sys.platform != "win32":
                os.register_at_fork(after_in_child=self.__exit__)
        return self

    def __exit__(self, *_error: object) -> None:
        if signal.getsignal(signal.SIGTERM) == self._receive:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _receive(self, number: int, _frame: object) -> None:
        self.signal = number
        self.__exit__()
        if not self._program.has_ended:
            raise KeyboardInterrupt


def flush(stream: TextIO) -> None:
    if not stream.closed:
        stream.flush()


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keep what the program, its child processes and native code print out of the JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        flush(sys.stdout)
        os.dup2(original, 1)
        os.close(original)
