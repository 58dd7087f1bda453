"""Finds the factor of all zeros that a node multiplies its gradient by."""

from __future__ import annotations

import math

from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.capture.keeping import has_values, summary_of
from autograd_lens.diagnose.flow import is_all_zero
from autograd_lens.diagnose.terms import base_name
from autograd_lens.diagnose.zero_kinds import is_flat
from autograd_lens.diagnose.zeroed import Stop

_PRODUCTS = frozenset(
    {"Mul", "Div", "Mm", "Bmm", "Mv", "Dot", "Addmm", "Baddbmm", "Addcmul", "Convolution"}
    | {"Trilinear", "MkldnnRnnLayer", "CudnnRnn"}
)
_ADDEND_FIRST = frozenset({"addmm", "addmv", "baddbmm", "addcmul"})


def zero_factor(stop: Stop) -> Value | None:
    """An input of the call that is all zeros, and that the node multiplies the gradient by."""
    op, link = stop.node.op, stop.link
    sizes = zero_sizes(stop)
    if op is None or link is None or not sizes:
        return None
    zeros = (
        value
        for value in _factors(op, stop.node.stem)
        if value.grad_fn is not link.target.grad_fn
        and (value.leaf is None or value.leaf is not link.target.leaf)
        and math.prod(value.shape) in sizes
        and is_all_zero(value)
    )
    return next(zeros, None)


def _factors(op: Op, kind: str) -> list[Value]:
    """The inputs that are multiplied. A bias or a running mean of zeros holds nothing back."""
    name = base_name(op)
    if "Norm" in kind and name.endswith("_norm"):
        weight = (op.kwargs or {}).get("weight")
        return [weight] if isinstance(weight, Value) else op.sources[1:2]
    if name in _ADDEND_FIRST:
        return op.sources[1:]
    return op.sources[:2] if name == "linear" or name.startswith("conv") else op.sources


def zero_sizes(stop: Stop) -> set[int]:
    """The sizes of the factors that the node saved and that hold only zeros."""
    link, kind = stop.link, stop.node.stem
    if link is None or link.norm or is_flat(stop):
        return set()
    saved = stop.node.saved or []
    if kind not in _PRODUCTS:
        scales = "Norm" in kind and link.position == 0
        saved = [each for each in saved if scales and each.name == "weight"]
    copies = [each.copy for each in saved if each.copy is not None and has_values(each.copy)]
    sizes = {copy.numel() for copy in copies if summary_of(copy).state == "zero"}
    if sizes and stop.node.op is not None and kind in ("Bmm", "Mul"):  # These may broadcast.
        sizes |= {math.prod(v.shape) for v in stop.node.op.sources[:2] if is_all_zero(v)}
    return sizes
