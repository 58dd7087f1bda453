"""Finds the Python code behind a custom node."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch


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
    return backward.func if isinstance(backward, partial) else backward
