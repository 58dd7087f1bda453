"""Why a node sends no gradient: flat by nature, saturated, times zero, cancelled, underflowed."""

from __future__ import annotations

from typing import NamedTuple

import torch

from autograd_lens.capture.arguments import decoded_settings
from autograd_lens.capture.flow import Value
from autograd_lens.diagnose.drafts import op_name, value_name
from autograd_lens.diagnose.flow import is_all_zero
from autograd_lens.diagnose.signal import random_gradients, respond
from autograd_lens.diagnose.zeroed import Stop
from autograd_lens.graph.records import Summary

_STEPS = frozenset({"Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn", "Heaviside", "Bernoulli"})
_DRAWS = frozenset({"Normal", "Poisson", "Uniform"})
_SELECTIONS = frozenset({"Where", "MaskedFill", "CopySlices", "IndexPut", "Index", "Copy", "Cat"})
_NOT_PRODUCTS = frozenset({"Relu", "Clamp", "ClampMin", "ClampMax", "Hardtanh", "Threshold", "Abs"})
_SQUASHES = frozenset({"Sigmoid", "Tanh", "Softmax", "Exp", "Softplus", "Hardsigmoid"})
_OPPOSITES = "Look for a value that is subtracted from itself or divided by itself"


class Cause(NamedTuple):
    what: str
    fix: str


def kind_of(stop: Stop) -> str:
    return stop.node.name.partition("Backward")[0]


def is_flat(stop: Stop) -> bool:
    """Whether the node's derivative is zero whatever the data."""
    kind = kind_of(stop)
    if kind.startswith("GridSampler") and stop.link and stop.link.position == 1:
        return decoded_settings(stop.node).get("mode") == "nearest"
    if kind == "Div":
        return bool(decoded_settings(stop.node).get("rounding_mode"))
    return kind in _STEPS or kind in _DRAWS


def zero_factor(stop: Stop) -> Value | None:
    """An input of the node's call that is all zeros, other than the one that gets nothing."""
    op, link = stop.node.op, stop.link
    if op is None or link is None or kind_of(stop) in _NOT_PRODUCTS or is_flat(stop):
        return None
    if stop.signal.dead_ends[link] and link.norm:
        return None
    zeros = [
        value
        for value in op.sources
        if value.grad_fn is not link.target.grad_fn
        and (value.leaf is None or value.leaf is not link.target.leaf)
        and is_all_zero(value)
    ]
    if kind_of(stop) in _SELECTIONS:
        return None
    offsets = op.sources[2:] if op.name.startswith(("linear", "conv")) else ()
    return next((value for value in zeros if value not in offsets), None)


def cause_of(stop: Stop) -> Cause:
    node, link = stop.node, stop.link
    call, kind = op_name(node.op, f"`{node.name}`"), kind_of(stop)
    if link is None:
        value = next(iter((node.values or {}).values()), None)
        name = value_name(value) if value else call
        name = f"`{node.leaf.name}`" if node.leaf and node.leaf.name else name
        if sum(map(stop.signal.carries, stop.signal.arriving[node])) == 1:
            return Cause(
                f"a hook replaces the gradient of {name} by zeros",
                "Remove the hook, or have it return the gradient that it was given.",
            )
        return Cause(
            f"the gradients that meet at {name} cancel",
            f"{_OPPOSITES}, and remove or detach one of its two uses. "
            "A draw that is scored by `log_prob` must come from `sample()`.",
        )
    if is_flat(stop):
        return _flat_cause(kind, call)
    if node.is_custom:
        return Cause(
            f"the backward of {call} returns nothing, or zeros, for this input",
            "Return that input's gradient from `backward`, in the order of `forward`'s arguments.",
        )
    op = node.op
    zero = zero_factor(stop)
    literal = op is not None and any(
        type(each) in (int, float) and not each for each in op.args[:2]
    )
    if zero is not None or (literal and kind == "Mul"):
        factor = "zero" if zero is None else f"{value_name(zero)}, which is all zeros"
        return Cause(
            f"{call} multiplies the gradient by {factor}",
            "Start that factor away from zero, or take it out of the product.",
        )
    if "Softmax" in kind and _is_single_choice(stop):
        return Cause(
            f"{call} runs over a dimension of size 1 and is constant",
            "Take it over the dimension that holds the alternatives; for one score use a sigmoid.",
        )
    if _underflows(stop):
        return Cause(
            f"the gradient underflows in {call}",
            "Compute in float32 or bfloat16, or scale the loss, as `torch.amp.GradScaler` does.",
        )
    if stop.signal.dead_ends[link] and kind not in _SELECTIONS:
        return Cause(
            f"the loss does not change with the input of {call}, where the gradient's terms cancel",
            "Use a loss that depends on more than the sum or the size of a normalised output, "
            "such as its distance from a target.",
        )
    return _data_cause(stop, kind, call)


def _flat_cause(kind: str, call: str) -> Cause:
    if kind.startswith("GridSampler"):
        return Cause(
            f'{call} with `mode="nearest"` is flat in the grid',
            'Sample with `mode="bilinear"` while training.',
        )
    if kind in _DRAWS:
        return Cause(
            f"{call} draws values that have a derivative of zero",
            "Write the draw as `mean + std * torch.randn_like(std)`, or use `rsample()`.",
        )
    return Cause(
        f"{call} is a step function, whose derivative is zero everywhere",
        "Use a smooth function, or pass the gradient through: `x + (step(x) - x).detach()`.",
    )


def _data_cause(stop: Stop, kind: str, call: str) -> Cause:
    op = stop.node.op
    if kind in _SELECTIONS or kind in ("Maximum", "Minimum", "Max", "Min", "Slice", "Select"):
        return Cause(
            f"{call} selects none of the elements that come this way",
            "Check the mask, the indices or the bounds: with this data they leave everything out.",
        )
    given = op.sources[0].summary if op and op.sources else None
    span = _span(given)
    if kind in _SQUASHES:
        return Cause(
            f"{call} is saturated on this data{span}",
            "Scale its input down, or give the raw scores to a loss that takes logits, "
            "such as `binary_cross_entropy_with_logits`.",
        )
    if kind in _NOT_PRODUCTS:
        return Cause(
            f"{call} is flat for every input that matters here{span}",
            "Check why its input lies in the flat range, or use a smooth stand-in: "
            "`softplus` for `relu`, a scaled `sigmoid` for `clamp`.",
        )
    if op is not None and op.outputs and is_all_zero(op.outputs[0]):
        return Cause(
            f"{call} gives exactly zero here, and so does its derivative",
            "Check that it is not comparing a tensor with itself, and do not start at zero.",
        )
    return Cause(
        f"the derivative of {call} is zero on this data{span}",
        "Check its inputs and options, or start from other values.",
    )


def _span(given: Summary | None) -> str:
    if given is None or not given.count:
        return ""
    if given.state == "non-finite":
        return " (its input is not finite)"
    if given.min == given.max:
        return f" (its input is {given.min:.3g})"
    return f" (inputs from {given.min:.3g} to {given.max:.3g})"


def _is_single_choice(stop: Stop) -> bool:
    slot, dim = stop.node.expected[0], decoded_settings(stop.node).get("dim")
    return bool(slot and slot.shape and isinstance(dim, int) and slot.shape[dim] == 1)


def _underflows(stop: Stop) -> bool:
    """Whether the node would pass on a gradient that is merely larger."""
    link = stop.link
    slot = link.target.expected[0] if link else None
    if link is None or slot is None or not slot.dtype.is_floating_point:
        return False
    if stop.signal.norms[stop.node] > 1e3 * torch.finfo(slot.dtype).smallest_normal:
        return False
    answer = respond(stop.node, random_gradients(stop.node))[link.position]
    return answer is not None and bool(answer.any())
