"""For the lens's own stretches of work that make an object for every node."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def collector_paused(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Spare the cycle collector from scanning, over and over, objects that all stay alive.

    This is no context manager, because an interrupt can strike before an ``__exit__`` starts.
    """

    @wraps(function)
    def paused(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return function(*args, **kwargs)
        finally:
            if was_enabled:
                gc.enable()

    return paused
