"""Why a node sends no gradient: flat by nature, saturated, times zero, cancelled, underflowed."""

from __future__ import annotations

import torch

from autograd_lens.capture.backward.arguments import decoded_settings
from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.capture.keeping import summary_of
from autograd_lens.diagnose.attention import has_one_key, is_saturated
from autograd_lens.diagnose.drafts import op_name, value_name
from autograd_lens.diagnose.signal import count_of, random_gradients, respond
from autograd_lens.diagnose.zero_factors import zero_factor, zero_sizes
from autograd_lens.diagnose.zero_kinds import DRAWS, SELECTIONS, Cause, is_flat, normalises
from autograd_lens.diagnose.zero_on_data import data_cause
from autograd_lens.diagnose.zeroed import Stop

_OVERWRITES = frozenset({"__setitem__", "fill_", "zero_", "copy_"})
_OPPOSITES = "Look for a value that is subtracted from itself or divided by itself"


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
    call, kind = op_name(node.op, f"`{node.name}`"), stop.node.stem
    if link is None:
        value = next(iter((node.values or {}).values()), None)
        name = value_name(value) if value else call
        name = f"`{node.leaf.name}`" if node.leaf and node.leaf.name else name
        if is_hooked_away(stop):
            return Cause(
                f"a hook replaces the gradient of {name} by zeros",
                "Remove the hook, or have it return the gradient that it was given.",
            )
        if (norm := _norm_of_single_values(stop)) is not None:
            return Cause(
                f"{op_name(norm)} runs over a dimension of size 1 and leaves only the sign",
                "Take it over the dimension that holds the features, or remove it.",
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
    if zero is not None or zero_sizes(stop) or any(each == 0 for each in arguments):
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
    if stop.signal.dead_ends[link] and kind not in SELECTIONS:
        return _cancel_cause(stop, call)
    return data_cause(stop, kind, call)


def _cancel_cause(stop: Stop, call: str) -> Cause:
    if normalises(stop.node) and stop.link and stop.link.position == 0:
        return Cause(
            f"the loss does not change with the input of {call}, where the gradient's terms cancel",
            "The sum and the size of a normalised output are constant: use a loss that depends "
            "on more, such as its distance from a target.",
        )
    users = [each.source for each in stop.signal.arriving.get(stop.node, ())]
    norm = next((each.op for each in users if normalises(each)), None)
    if norm is not None and stop.node.stem in ("Mul", "Div", "Add", "Sub"):
        return Cause(
            f"{op_name(norm)} undoes what {call} does before it",
            f"Apply it after {op_name(norm)}.",
        )
    return Cause(
        f"the gradient's terms cancel in {call}",
        "Look for a later step that undoes this one, such as a norm, a softmax or a difference.",
    )


def _norm_of_single_values(stop: Stop) -> Op | None:
    """The node's only user, if that divides each element by its own size."""
    ops = {each.source.op for each in stop.signal.arriving[stop.node]}
    op = ops.pop() if len(ops) == 1 else None
    if op is None or op.name != "normalize" or not op.sources:
        return None
    dim, shape = (op.kwargs or {}).get("dim"), op.sources[0].shape
    return op if isinstance(dim, int) and shape and shape[dim] == 1 else None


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
    if kind in DRAWS:
        return Cause(
            f"{call} draws values that have a derivative of zero",
            "Write the draw as `mean + std * torch.randn_like(std)`, or use `rsample()`.",
        )
    return Cause(
        f"{call} is a step function, whose derivative is zero everywhere",
        "Use a smooth function, or pass the gradient through: `x + (step(x) - x).detach()`.",
    )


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
