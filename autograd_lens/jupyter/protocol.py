"""The messages between a view and the kernel.

A request is a Python function marked with `request`. Its signature is the only definition of the
message: `scripts/protocol_types.py` turns it into TypeScript, so a view that drifts fails to
type-check.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

import numpy as np

from autograd_lens.errors import ArgumentError, LensError
from autograd_lens.graph.json_values import Convert, to_json

Handler = TypeVar("Handler", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}

_TYPED_ARRAYS = {"float32", "float64", "int8", "int16", "int32", "uint8", "uint16", "uint32"}


class Failure(TypedDict):
    """Why a request has no result."""

    kind: str
    message: str
    traceback: str
    """Empty for a LensError, whose message says it all."""


def request(name: str) -> Callable[[Handler], Handler]:
    """Answer the requests called `name` with a function or method.

    It takes the widget first, then the request's parameters by keyword.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS[name] = handler
        return handler

    return register


def answer(widget: object, message: Mapping[str, Any]) -> tuple[dict[str, Any], list[bytes]]:
    """The reply to one request. Whatever happens, there is one."""
    reply: dict[str, Any] = {"id": message.get("id")}
    try:
        name, parameters = message.get("request"), message.get("params", {})
        if not isinstance(name, str) or name not in HANDLERS or not isinstance(parameters, dict):
            raise ArgumentError(
                f"The kernel does not know the request {name!r}. "
                "Restart the kernel and run the cell again."
            )
        reply["result"], buffers = encode(HANDLERS[name](widget, **parameters))
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        return reply | {"error": _failure(error)}, []
    return reply, buffers


def _failure(error: BaseException) -> Failure:
    kind = type(error).__name__
    if isinstance(error, KeyboardInterrupt):
        return Failure(kind=kind, message="Interrupted.", traceback="")
    if isinstance(error, LensError):
        return Failure(kind=kind, message=str(error), traceback="")
    lines = traceback.format_exception(error)
    return Failure(kind=kind, message=f"{kind}: {error}", traceback="".join(lines))


def encode(value: object) -> tuple[Any, list[bytes]]:
    """Split a value into strict JSON and binary buffers, for `decode` in shared/protocol.ts."""
    buffers: list[bytes] = []

    def buffer(contents: bytes) -> dict[str, object]:
        buffers.append(bytes(contents))
        return {"$buffer": len(buffers) - 1}

    def array(values: np.ndarray) -> dict[str, object]:
        dtype = values.dtype.name if values.dtype.name in _TYPED_ARRAYS else "float64"
        contents = values.astype(dtype, casting="safe", copy=False).tobytes()
        return buffer(contents) | {"dtype": dtype, "shape": values.shape}

    converters: dict[type, Convert] = {np.ndarray: array, np.generic: np.generic.item}
    converters |= dict.fromkeys((bytes, bytearray, memoryview), buffer)
    return to_json(value, converters), buffers
