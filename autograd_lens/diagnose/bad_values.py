"""Follows a NaN or an Inf back to its birth, and puts it into words."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from autograd_lens.capture.backward.nodes import Gradients, LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.capture.keeping import Kept
from autograd_lens.diagnose.drafts import op_name, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.graph.findings import Place


def birth_of(facts: Facts, value: Value) -> Value:
    """The earliest value with the same fault. An infinity that made a NaN counts if computed."""
    while True:
        parents = [each for each in facts.flow.parents(value) if is_bad(each.kept)]
        nans = [each for each in parents if each.summary and each.summary.nans]
        if nans:
            value = nans[0]
        elif parents and not (value.summary and value.summary.nans):
            value = parents[0]
        elif parents and not is_literal(first := birth_of(facts, parents[0])):
            return first
        else:
            return value


def is_literal(value: Value) -> bool:
    """Whether the infinity was written on purpose, as a mask."""
    op = value.producer
    return op is None or any(
        type(each) is float and not math.isfinite(each) for each in op.arguments()
    )


def born_clause(born: Value) -> str:
    op = born.producer
    if op is None or not op.sources:
        return f"{value_name(born, 'an input')} holds {faults_in(born.kept)}"
    if is_literal(born):
        return f"{op_name(op)} writes {faults_in(born.kept)}"
    return f"{op_name(op)} makes {faults_in(born.kept)}{inputs_at(op, born.kept)}"


def origin_places(facts: Facts, born: Value) -> list[Place | None]:
    return [*facts.at(born.producer, "born here"), *input_places(facts, born.producer)]


def input_places(facts: Facts, op: Op | None) -> list[Place | None]:
    """The nearest other lines that made the call's inputs, a faulty or a zero input first."""
    if op is None:
        return []
    bad = [birth_of(facts, value) for value in op.sources if is_bad(value.kept)]
    floats = [value for value in op.sources if value.is_float]
    floats.sort(key=lambda value: not (value.summary and value.summary.zeros))
    places = []
    for value in [*bad, *floats][:2]:
        for _ in range(8):
            made = value.producer
            if made is None or made.location != op.location or not made.sources:
                break
            value = made.sources[0]
        places += facts.at(value.producer, "its input comes from here")[:1]
    return places


def kinds_in(kept: Kept) -> str:
    counts = (("NaN", kept.summary.nans), ("Inf", kept.summary.infs)) if kept.summary else ()
    return " and ".join(name for name, count in counts if count)


def faults_in(kept: Kept) -> str:
    summary = kept.summary
    assert summary is not None
    kinds = kinds_in(kept)
    if summary.count == 1:
        return kinds
    text = f"{kinds} in {summary.nans + summary.infs} of {summary.count} elements"
    index = _first_bad(kept.copy)
    return text if index is None else f"{text}, first at {list(index)}"


def inputs_at(op: Op | None, kept: Kept) -> str:
    index = _first_bad(kept.copy)
    if op is None or index is None or kept.copy is None:
        return ""
    copies = [value.kept.copy for value in op.sources if value.is_float]
    numbers = [
        f"{copy[index].item():.3g}"
        for copy in copies
        if copy is not None and copy.shape == kept.copy.shape and copy.layout is torch.strided
    ]
    if not numbers or len(numbers) < len(copies):
        return ""
    return f", where its input{'s are' if len(numbers) > 1 else ' is'} {' and '.join(numbers)}"


def _first_bad(tensor: Tensor | None) -> tuple[int, ...] | None:
    if tensor is None or tensor.layout is not torch.strided:
        return None
    return tuple((~tensor.isfinite()).nonzero()[0].tolist())


def is_bad(kept: Kept | None) -> bool:
    return kept is not None and kept.summary is not None and kept.summary.state == "non-finite"


def any_bad(gradients: Gradients) -> bool:
    return any(map(is_bad, gradients))


def got_bad(within: Pass, node: LiveNode) -> bool:
    return any_bad(within.incoming.get(node, ()))
