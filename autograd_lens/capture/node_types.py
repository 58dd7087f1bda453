"""What kind of thing a grad_fn is, read without unpacking any saved tensor."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch


def function_class(grad_fn: Any) -> type[torch.autograd.Function] | None:
    """The custom Function that a node belongs to."""
    return getattr(grad_fn, "_forward_cls", None)


def backward_function(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """The backward that the author wrote, also where ``torch.library`` has wrapped it."""
    backward = function.backward
    if backward is torch.autograd.Function.backward:
        return function.vjp
    while getattr(backward, "__module__", "") == "torch._library.autograd":
        cells = inspect.getclosurevars(backward).nonlocals
        inner = cells.get("orig_backward") or getattr(cells.get("info"), "_backward_fn", None)
        if inner is None:
            break
        backward = inner
    return backward


def saved_settings(grad_fn: Any) -> dict[str, object]:
    """The arguments that a built-in node saved, other than tensors."""
    kind = type(grad_fn)
    settings = {}
    for attribute in dir(kind):
        if attribute.startswith("_saved_") and not hasattr(kind, "_raw" + attribute):
            value = getattr(grad_fn, attribute)
            if isinstance(value, int) and value >= 2**63:  # torch reads -1 back as unsigned.
                value -= 2**64
            settings[attribute.removeprefix("_saved_")] = value
    return settings


def involves_complex(grad_fn: Any) -> bool:
    """Whether the forward operation had a complex result, or a complex input with a gradient."""
    tensors = list(grad_fn._input_metadata)
    tensors += [node._input_metadata[slot] for node, slot in grad_fn.next_functions if node]
    return any(tensor.dtype.is_complex for tensor in tensors)
