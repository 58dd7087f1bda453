"""Why a node sends no gradient: flat by nature, saturated, times zero, cancelled, underflowed."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from autograd_lens.capture.arguments import decoded_settings
from autograd_lens.capture.flow import Op, Value
from autograd_lens.capture.keeping import has_values, summary_of
from autograd_lens.capture.nodes import LiveNode
from autograd_lens.diagnose.attention import has_one_key, is_saturated
from autograd_lens.diagnose.drafts import op_name, value_name
from autograd_lens.diagnose.flow import is_all_zero
from autograd_lens.diagnose.signal import count_of, random_gradients, respond
from autograd_lens.diagnose.terms import base_name
from autograd_lens.diagnose.zeroed import Stop
from autograd_lens.graph.records import Summary

_STEPS = frozenset({"Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn", "Heaviside"})
_DRAWS = frozenset({"Normal", "Bernoulli", "Poisson", "Uniform"})
_SELECTIONS = frozenset(
    {"Where", "MaskedFill", "CopySlices", "IndexPut", "Index", "Copy", "Cat"}
    | {"IndexCopy", "IndexFill", "MaskedScatter", "Scatter"}
)
_RECTIFIERS = frozenset({"Relu", "Clamp", "ClampMin", "ClampMax", "Hardtanh", "Threshold", "Abs"})
_SQUASHES = frozenset({"Sigmoid", "Tanh", "Softmax", "Exp", "Softplus", "Hardsigmoid"})
_PRODUCTS = frozenset(
    {"Mul", "Div", "Mm", "Bmm", "Mv", "Dot", "Addmm", "Baddbmm", "Addcmul", "Convolution"}
    | {"Trilinear", "MkldnnRnnLayer", "CudnnRnn"}
)
RECURRENT = ("lstm", "gru", "rnn_")
_ADDEND_FIRST = frozenset({"addmm", "addmv", "baddbmm", "addcmul"})
_OVERWRITES = frozenset({"__setitem__", "fill_", "zero_", "copy_"})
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


def is_activation(stop: Stop) -> bool:
    return kind_of(stop) in _RECTIFIERS or kind_of(stop) in _SQUASHES


def zero_factor(stop: Stop) -> Value | None:
    """An input of the call that is all zeros, and that the node multiplies the gradient by."""
    op, link = stop.node.op, stop.link
    sizes = _zero_sizes(stop)
    if op is None or link is None or not sizes:
        return None
    zeros = (
        value
        for value in _factors(op, kind_of(stop))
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


def _zero_sizes(stop: Stop) -> set[int]:
    """The sizes of the factors that the node saved and that hold only zeros."""
    link, kind = stop.link, kind_of(stop)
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


def emptied_by(stop: Stop) -> Value | None:
    """The first tensor without elements, if the gradient ends in one."""
    ops = [node.op for node in (stop.node, *stop.branch) if node.op]
    values = [v for op in ops for v in (*op.sources, *op.outputs) if 0 in v.shape]
    if stop.link is None or (count_of(stop.link.target) and count_of(stop.node)):
        return None
    return min(values, key=lambda v: v.producer.index if v.producer else -1, default=None)


def is_hooked_away(stop: Stop) -> bool:
    """Whether the gradients that were sent to the node do not add up to the nothing that it got."""
    links = [each for each in stop.signal.arriving[stop.node] if stop.signal.carries(each)]
    sent = stop.signal.within.outgoing
    records = [sent[each.source][each.position] for each in links if each.source in sent]
    copies = [each.copy for each in records if each is not None and each.copy is not None]
    if len(links) == 1 or len(copies) < len(links) or stop.node.output_count > 1:
        return len(links) == 1
    total = sum(copies[1:], copies[0])
    return summary_of(total).norm > 1e-3 * max(each.norm for each in links)


def cause_of(stop: Stop) -> Cause:
    node, link = stop.node, stop.link
    call, kind = op_name(node.op, f"`{node.name}`"), kind_of(stop)
    if link is None:
        value = next(iter((node.values or {}).values()), None)
        name = value_name(value) if value else call
        name = f"`{node.leaf.name}`" if node.leaf and node.leaf.name else name
        if is_hooked_away(stop):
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
    if (empty := emptied_by(stop)) is not None:
        return Cause(
            f"{value_name(empty)} has no elements (its shape is {tuple(empty.shape)})",
            "Check the bounds, the mask or the batch that made it; `x[:-0]` is empty, for one.",
        )
    if node.op is not None and node.op.name == "grad":
        return Cause(
            "the derivative that is taken here does not change with the weights",
            "A piecewise linear network has no higher derivatives: use `tanh` in place of `relu`.",
        )
    zero = zero_factor(stop)
    arguments = node.op.args[:2] if node.op and kind == "Mul" else ()
    if zero is not None or _zero_sizes(stop) or any(each == 0 for each in arguments):
        factor = "zero" if zero is None else f"{value_name(zero)}, which is all zeros"
        return Cause(
            f"{call} multiplies the gradient by {factor}",
            "Give that factor a value other than zero; weights need a random start.",
        )
    if kind == "Embedding" and _holds_only(stop, "indices", "padding_idx"):
        return Cause(
            f"every index that {call} gets equals its `padding_idx`",
            "Check the indices, or choose a `padding_idx` that is no real entry.",
        )
    if kind.startswith("NllLoss") and _holds_only(stop, "target", "ignore_index"):
        return Cause(
            f"every label that {call} gets equals its `ignore_index`",
            "Check the labels, or choose an `ignore_index` that is no real class.",
        )
    if "Softmax" in kind and _is_single_choice(stop):
        return Cause(
            f"{call} runs over a dimension of size 1 and is constant",
            "Take it over the dimension that holds the alternatives; for one score use a sigmoid.",
        )
    if link.position < 2 and has_one_key(node):
        return Cause(
            f"{call} has one key to choose from, whose weight is always 1",
            "Put the sequence in the last dimension but one; for a layer, check `batch_first`.",
        )
    if link.position < 2 and is_saturated(node):
        return Cause(
            f"the softmax in {call} is saturated: each query gives all its weight to one key",
            "Normalise what the queries and keys are made from.",
        )
    if _underflows(stop):
        return Cause(
            f"the gradient underflows in {call}",
            "Compute in float32 or bfloat16, or scale the loss, as `torch.amp.GradScaler` does.",
        )
    if node.op is not None and node.op.name in _OVERWRITES and link.position == 0:
        return Cause(
            f"{call} overwrites every element that the loss goes on to use",
            "Check the index: write only the part that is meant to be replaced.",
        )
    if stop.signal.dead_ends[link] and kind not in _SELECTIONS:
        return _cancel_cause(stop, call)
    return _data_cause(stop, kind, call)


def _cancel_cause(stop: Stop, call: str) -> Cause:
    if _normalises(stop.node) and stop.link and stop.link.position == 0:
        return Cause(
            f"the loss does not change with the input of {call}, where the gradient's terms cancel",
            "The sum and the size of a normalised output are constant: use a loss that depends "
            "on more, such as its distance from a target.",
        )
    users = [each.source for each in stop.signal.arriving.get(stop.node, ())]
    norm = next((each.op for each in users if _normalises(each)), None)
    if norm is not None and kind_of(stop) in ("Mul", "Div", "Add", "Sub"):
        return Cause(
            f"{op_name(norm)} undoes what {call} does before it",
            f"Apply it after {op_name(norm)}.",
        )
    return Cause(
        f"the gradient's terms cancel in {call}",
        "Look for a later step that undoes this one, such as a norm, a softmax or a difference.",
    )


def _normalises(node: LiveNode) -> bool:
    name = node.op.name if node.op else node.name.lower()
    return name != "norm" and "linalg" not in name and ("norm" in name or "softmax" in name)


def _holds_only(stop: Stop, saved: str, setting: str) -> bool:
    ignored = decoded_settings(stop.node).get(setting)
    labels = [each.copy for each in stop.node.saved or () if each.name == saved]
    return any(each is not None and set(each.flatten().tolist()) == {ignored} for each in labels)


def _flat_cause(kind: str, call: str) -> Cause:
    if kind.startswith("GridSampler"):
        return Cause(
            f'{call} with `mode="nearest"` is flat in the grid',
            'Sample with `mode="bilinear"` while training.',
        )
    if kind in ("Bernoulli", "Poisson"):
        return Cause(
            f"{call} draws discrete values, whose derivative is zero",
            "Pass the gradient straight through: `p + (draw - p).detach()`.",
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
    if kind in ("Stack", "Cat") and op is not None and op.name.startswith(RECURRENT):
        return Cause(
            f"the loss uses nothing from one layer or direction of {call}",
            "The final state has a row for each layer and direction: the last layer's is `h[-1]`, "
            "and with both directions also `h[-2]`.",
        )
    if kind in _SELECTIONS or kind in ("Maximum", "Minimum", "Max", "Min", "Slice", "Select"):
        return Cause(
            f"{call} selects none of the elements that come this way",
            "Check the mask, the indices or the bounds: with this data they leave everything out.",
        )
    given = _dead_input(stop)
    span = _span(given)
    if kind.startswith("GridSampler") and given and (given.min > 1 or given.max < -1):
        return Cause(
            f"every position that {call} reads lies outside the image{span}",
            "Scale the grid so that the image spans -1 to 1.",
        )
    result = op.outputs[0].summary if op and op.outputs else None
    if "Norm" in kind and _normalises(stop.node) and result and result.max - result.min < 1e-4:
        return Cause(
            f"{call} normalises values that are all equal, and gives a constant",
            "Normalise over a dimension along which the values differ, or remove the norm.",
        )
    if kind in _SQUASHES and given and max(-given.min, given.max) > 3:
        return Cause(
            f"{call} is saturated on this data{span}",
            "Scale its input down, or give the raw scores to a loss that takes logits, "
            "such as `binary_cross_entropy_with_logits`.",
        )
    if kind in _RECTIFIERS:
        return Cause(
            f"{call} is flat for every input that matters here{span}",
            "Check why its input lies in the flat range, or use a smooth stand-in: "
            "`softplus` for `relu`, a scaled `sigmoid` for `clamp`.",
        )
    if op is not None and op.outputs and is_all_zero(op.outputs[0]):
        if kind in ("Prod", "Cumprod") and given and not given.zeros:
            return Cause(f"{call} underflows to zero", "Add logarithms in place of multiplying.")
        if kind == "Prod" and given and given.zeros > 1:
            return Cause(
                f"{call} multiplies several zeros, so no single one makes a difference",
                "Keep the factors above zero, as `softplus` does in place of `clamp` or `relu`.",
            )
        if kind == "Pow" and given and given.state == "zero":
            return Cause(
                f"the input of {call} is exactly zero, where its derivative is zero too",
                "Start away from zero. If the input is a difference, check that its sides differ.",
            )
        if "Loss" in kind and len(op.sources) == 2 and op.sources[1].summary == given:
            return Cause(
                f"the two inputs of {call} are equal",
                "Check that the target is not the prediction itself.",
            )
    return Cause(
        f"the derivative of {call} is zero on this data{span}",
        "The lens cannot tell why: look at this node's inputs and saved values.",
    )


def _dead_input(stop: Stop) -> Summary | None:
    """The statistics of the call's input that gets no gradient."""
    sources = stop.node.op.sources if stop.node.op else []
    target = stop.link.target if stop.link else None
    for value in sources if target else ():
        if target and (
            value.leaf is target.leaf if value.leaf else value.grad_fn is target.grad_fn
        ):
            return value.summary
    return sources[0].summary if len(sources) == 1 else None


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
    return slot is not None and isinstance(dim, int) and (not slot.shape or slot.shape[dim] == 1)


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
