"""Where the first NaN or Inf was born, in the forward pass or the backward pass."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from autograd_lens.capture.flow import Op, Value
from autograd_lens.capture.keeping import Kept
from autograd_lens.capture.nodes import Gradients, LiveNode
from autograd_lens.capture.passes import Pass
from autograd_lens.diagnose.drafts import Draft, listing, op_name, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.remedies import remedy
from autograd_lens.diagnose.runaway import RUNAWAY_FIX, runaway_until
from autograd_lens.diagnose.signal import below, respond
from autograd_lens.diagnose.terms import base_name
from autograd_lens.graph.findings import Place, Severity

_BEFORE = "Keep such values out of its input; a mask on its result leaves the gradient NaN."
_GUARD = "Guard the input too: `torch.where(ok, f(torch.where(ok, x, 1.0)), other)`."
_UNKNOWN = "The lens knows no standard remedy here: look at this node's inputs and saved values."


def non_finite(facts: Facts) -> Iterator[Draft]:
    """Only the first pass that went wrong: all that follow inherit its NaN."""
    skipped = False
    for within in facts.recording.passes:
        draft = _forward(facts, within) or _backward(facts, within)
        if draft is not None and draft.severity == "note":
            facts.explained_passes.add(within)
            if not skipped:
                skipped = True
                yield draft
        elif draft is not None:
            facts.explained_passes.update(facts.recording.passes)
            yield _placed_in_loop(facts, within, draft) if within.step else draft
            return


def _placed_in_loop(facts: Facts, within: Pass, draft: Draft) -> Draft:
    clause = draft.message.removesuffix(".")
    draft.message = f"In step {within.step}, {clause[0].lower()}{clause[1:]}."
    if runaway := runaway_until(facts, within):
        draft.message = f"{draft.message[:-1]}, after {runaway.growth}."
        draft.places[1:1] = runaway.updates
        known = "" if draft.fix == _UNKNOWN else f" Or: {draft.fix[0].lower()}{draft.fix[1:]}"
        draft.fix = RUNAWAY_FIX + known
    return draft


def _forward(facts: Facts, within: Pass) -> Draft | None:
    loss = next((value for value in within.losses if _is_bad(value.kept)), None)
    if loss is None or (within.guessed and not (loss.summary and loss.summary.nans)):
        return None
    born = _birth(facts, loss)
    leaves = [node.leaf for node in within.nodes if node.leaf and _got_bad(within, node)]
    message = f"{_born_clause(born)}, and it reaches the loss."
    places = [*_origin_places(facts, born), facts.loss_place(within)]
    if born.producer is None:
        users = facts.flow.users.get(born, [])
        places[:0] = facts.at(users[0] if users else None, "first used here")
    draft = Draft("non-finite", "error", message, _fix(born.producer), places, leaves)
    draft.box = facts.node_of(born)
    if draft.box is None and born.producer is not None:
        draft.box, draft.untracked = born.producer, {born.producer: list(born.producer.sources)}
    return draft


def _backward(facts: Facts, within: Pass) -> Draft | None:
    bad = [node for node in within.outgoing if _any_bad(within.outgoing[node])]
    if not bad and not any(node.is_leaf and _got_bad(within, node) for node in within.nodes):
        return None
    signal = facts.signal(within)
    wanted = {facts.node_of(value) for value in within.wanted or ()}
    harmful: set[LiveNode] = set()
    for node in reversed(signal.order):
        sent = within.outgoing.get(node, ())
        ends = node.is_leaf or node in wanted or (within.error and node not in within.outgoing)
        onward = zip(node.edges, sent, strict=False)
        if ends:
            if _got_bad(within, node) or node not in within.incoming:
                harmful.add(node)
        elif any(target in harmful and _is_bad(kept) for (target, _), kept in onward):
            harmful.add(node)
    sending = set(bad)
    births = [
        each
        for each in signal.order
        if each in harmful and (each in sending or _got_bad(within, each))
    ]
    if not births:
        return None
    node = births[0]
    branch = [each for each in below([node]) if each in harmful]
    leaves = [each.leaf for each in branch if each.leaf]
    if _is_scaler_overflow(facts, within, node):
        message = (
            f"The scaled gradient overflows in step {within.step}, which looks intended: "
            "`GradScaler` skips such a step and lowers its scale."
        )
        places = [*facts.at(node.op, "overflows here"), facts.pass_place(within)]
        return Draft("non-finite", "note", message, "", places, box=node)
    if _got_bad(within, node):
        return _on_arrival(facts, within, node, branch)
    kept = next(each for each in within.outgoing[node] if each and _is_bad(each))
    op, call = node.op, op_name(node.op, f"`{node.name}`")
    reaches = f", and the gradient of {listing(leaves)} inherits it" if leaves else ""
    places, fix = facts.at(op, "born here, in backward"), _fix(op)
    used = [value for value in (*op.sources, *op.outputs) if _is_bad(value.kept)] if op else []
    if used:
        born = _birth(facts, max(used, key=lambda v: bool(v.summary and v.summary.nans)))
        mask = _masker(facts, within, born)
        message = f"{_born_clause(born)}; {op_name(mask, 'the loss')} leaves that out, but the "
        message += f"backward of {call} still computes with it and makes {_kinds(kept)}{reaches}."
        origin = _origin_places(facts, born)
        computed = not _is_literal(born)
        places = [*origin[:1], *places, *origin] if computed else [*places, *origin]
        places += facts.at(mask, "left out here")[:1]
        fix = (computed and remedy(born.producer)) or _BEFORE
        if computed and mask is not None and base_name(mask) == "where":
            fix = f"{_GUARD} Or: {fix[0].lower()}{fix[1:]}"
    else:
        message = f"The backward of {call} makes {_what(kept)}{_inputs_at(op, kept)}{reaches}."
        places += _input_places(facts, op)
    severity: Severity = "warning" if within.guessed else "error"
    return Draft("non-finite", severity, message, fix, places, leaves, node, [*branch])


def _on_arrival(facts: Facts, within: Pass, node: LiveNode, branch: list[LiveNode]) -> Draft:
    """The gradient is not finite at a node, although every gradient sent to it was."""
    links = facts.signal(within).arriving.get(node, [])
    kept = next(each for each in within.incoming[node] if each and _is_bad(each))
    value = next(iter((node.values or {}).values()), None)
    name = value_name(value) if value else f"`{node.name}`"
    if node.leaf is not None:
        name = listing([node.leaf])
    largest = min((torch.finfo(each.dtype).max for each in node.expected if each), default=math.inf)
    if any(link.position < 0 for link in links):
        cause = "it comes from inside a reentrant checkpoint, where the lens cannot look"
        fix = "Trace it with `use_reentrant=False` to see where."
    elif not links:
        cause = "it is the one given to `backward`, or a hook's result"
        fix = "Look at the gradient that is passed in, and at this tensor's hooks."
    elif sum(link.norm for link in links) > largest:
        cause = "the finite gradients that meet there overflow in their sum"
        fix = "Compute in a wider dtype, or scale the loss down."
    else:
        cause = "a hook makes that of a finite one"
        fix = "Look for a division by zero, or the like, in this tensor's hooks."
    leaves = [each.leaf for each in branch if each.leaf]
    places = [*facts.at(value.producer if value else None, "made here"), facts.pass_place(within)]
    message = f"The gradient of {name} holds {_what(kept)}: {cause}."
    return Draft("non-finite", "error", message, fix, places, leaves, node, [*branch])


def _is_scaler_overflow(facts: Facts, within: Pass, node: LiveNode) -> bool:
    """Whether a ``GradScaler`` is at work, and the node copes with a smaller gradient."""
    slots = (target.expected[slot] for target, slot in node.edges if target)
    if not facts.recording.unscales or all(
        each is None or each.dtype is not torch.float16 for each in (*node.expected, *slots)
    ):
        return False
    arrived = within.incoming.get(node, ())
    if _any_bad(arrived) or any(each and each.copy is None for each in arrived):
        return not any(each and each.summary and each.summary.nans for each in arrived)
    smaller = [None if each is None or each.copy is None else each.copy / 4096 for each in arrived]
    return all(each is None or each.isfinite().all() for each in respond(node, smaller))


def _masker(facts: Facts, within: Pass, born: Value) -> Op | None:
    """The first call on the way to the loss whose result is finite again."""
    upstream = facts.upstream(within)
    tainted = facts.flow.downstream([born], lambda value: value in upstream and _is_bad(value.kept))
    results = (each for value in tainted for each in facts.flow.children(value))
    clean = (each for each in results if each in upstream and each not in tainted)
    return next((each.producer for each in clean if each.is_float), None)


def _fix(op: Op | None) -> str:
    written = op is not None and any(_is_literal(value) for value in op.outputs)
    return _BEFORE if written else remedy(op) or _UNKNOWN


def _birth(facts: Facts, value: Value) -> Value:
    """The earliest value with the same fault. An infinity that made a NaN counts if computed."""
    while True:
        parents = [each for each in facts.flow.parents(value) if _is_bad(each.kept)]
        nans = [each for each in parents if each.summary and each.summary.nans]
        if nans:
            value = nans[0]
        elif parents and not (value.summary and value.summary.nans):
            value = parents[0]
        elif parents and not _is_literal(first := _birth(facts, parents[0])):
            return first
        else:
            return value


def _is_literal(value: Value) -> bool:
    """Whether the infinity was written on purpose, as a mask."""
    op = value.producer
    return op is None or any(
        type(each) is float and not math.isfinite(each) for each in op.arguments()
    )


def _born_clause(born: Value) -> str:
    op = born.producer
    if op is None or not op.sources:
        return f"{value_name(born, 'an input')} holds {_what(born.kept)}"
    if _is_literal(born):
        return f"{op_name(op)} writes {_what(born.kept)}"
    return f"{op_name(op)} makes {_what(born.kept)}{_inputs_at(op, born.kept)}"


def _origin_places(facts: Facts, born: Value) -> list[Place | None]:
    return [*facts.at(born.producer, "born here"), *_input_places(facts, born.producer)]


def _input_places(facts: Facts, op: Op | None) -> list[Place | None]:
    """The nearest other lines that made the call's inputs, a faulty or a zero input first."""
    if op is None:
        return []
    bad = [_birth(facts, value) for value in op.sources if _is_bad(value.kept)]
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


def _kinds(kept: Kept) -> str:
    counts = (("NaN", kept.summary.nans), ("Inf", kept.summary.infs)) if kept.summary else ()
    return " and ".join(name for name, count in counts if count)


def _what(kept: Kept) -> str:
    summary = kept.summary
    assert summary is not None
    kinds = _kinds(kept)
    if summary.count == 1:
        return kinds
    text = f"{kinds} in {summary.nans + summary.infs} of {summary.count} elements"
    index = _first_bad(kept.copy)
    return text if index is None else f"{text}, first at {list(index)}"


def _inputs_at(op: Op | None, kept: Kept) -> str:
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


def _is_bad(kept: Kept | None) -> bool:
    return kept is not None and kept.summary is not None and kept.summary.state == "non-finite"


def _any_bad(gradients: Gradients) -> bool:
    return any(map(_is_bad, gradients))


def _got_bad(within: Pass, node: LiveNode) -> bool:
    return _any_bad(within.incoming.get(node, ()))
