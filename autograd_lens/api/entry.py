"""The ways to start a trace."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from autograd_lens.api.scripts import Script
from autograd_lens.api.trace import Trace
from autograd_lens.capture.session import record_existing, tensors_of
from autograd_lens.errors import ArgumentError


def trace() -> Trace:
    """Record a ``with`` block, with or without a ``backward()`` in it."""
    return Trace()


def trace_cell(variables: Mapping[str, Any]) -> Trace:
    return Trace(variables)


def explore(tensor: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> Trace:
    """Open the graph that a tensor already has. It has no source lines and no cut branches."""
    caller = sys._getframe(1)
    return explore_in({**caller.f_globals, **caller.f_locals}, tensor)


def explore_in(variables: Mapping[str, Any], result: Any) -> Trace:
    tensors = tensors_of(result)
    if not tensors:
        raise ArgumentError(f"explore takes a tensor, not a {type(result).__name__}.")
    if not any(each.requires_grad for each in tensors):
        raise ArgumentError(
            "This tensor has no graph: it does not require a gradient. To learn why, trace the "
            "code that makes it, with %%autograd_lens or `with al.trace()`."
        )
    return Trace._recorded(record_existing(tensors, dict(variables)))


def trace_script(path: str | os.PathLike[str], args: Sequence[str] = ()) -> Trace:
    """Run a file as ``__main__``, with ``args`` as its arguments.

    An exception that it raises lands in the trace's ``error``, as does ``sys.exit`` with a failure.
    """
    script = Script(path, args)
    with script.as_main() as variables:
        recorded = Trace(variables)
        try:
            with recorded:
                script.run(variables)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if error is not recorded.error:
                raise
    return recorded
