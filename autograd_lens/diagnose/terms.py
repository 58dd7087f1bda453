"""Splits a loss into the terms that it adds up."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.capture.forward.functions import plain_name

SUMS = frozenset({"add", "radd", "iadd", "sub", "rsub", "isub", "subtract"})
_LISTS = frozenset({"stack", "cat", "hstack", "concat"})
_PASSES = frozenset({"sum", "mean", "neg", "float", "double", "to", "cpu", "squeeze", "unsqueeze"})
_SHAPES = frozenset({"view", "reshape", "flatten", "clone", "contiguous"})
_SCALES = frozenset({"mul", "rmul", "imul", "multiply", "div", "truediv", "itruediv"})


class Term(NamedTuple):
    value: Value
    added_by: Op
    others: list[Value]
    """What it is added to."""


def base_name(op: Op) -> str:
    return plain_name(op.name).removesuffix("_")


def terms_of(loss: Value, varying: Container[Value]) -> Iterator[Term]:
    """Every summand, outermost first. ``varying`` holds what depends on a trainable tensor."""
    waiting, seen = [loss], {loss}
    while waiting:
        value = waiting.pop()
        op = value.producer
        if op is None or value.grad_fn is None:
            continue
        name, parts = base_name(op), op.sources
        if name in SUMS or name in _LISTS:
            for part in parts:
                yield Term(part, op, parts)
        elif name in _SCALES:
            factors = [each for each in parts if each in varying and math.prod(each.shape) > 1]
            parts = [each for each in parts if each.requires_grad]
            if len(parts) != 1 or any(each is not parts[0] for each in factors):
                continue
        elif name not in _PASSES and name not in _SHAPES:
            continue
        waiting += [part for part in parts if part not in seen]
        seen.update(parts)
