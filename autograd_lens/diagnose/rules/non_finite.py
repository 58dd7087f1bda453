"""Where the first NaN or Inf was born, in the forward pass or the backward pass."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import OPTIMIZER_STEP, Op, Value
from autograd_lens.capture.keeping import copies_of, is_whole
from autograd_lens.diagnose.bad_values import (
    any_bad,
    birth_of,
    born_clause,
    faults_in,
    got_bad,
    input_places,
    inputs_at,
    is_bad,
    is_literal,
    kinds_in,
    origin_places,
)
from autograd_lens.diagnose.drafts import Draft, listing, op_name, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.remedies import remedy
from autograd_lens.diagnose.runaway import RUNAWAY_FIX, runaway_until
from autograd_lens.diagnose.signal import below, respond
from autograd_lens.diagnose.terms import base_name
from autograd_lens.graph.findings import Severity

_BEFORE = "Keep such values out of its input; a mask on its result leaves the gradient NaN."
_GUARD = "Guard the input too: `torch.where(ok, f(torch.where(ok, x, 1.0)), other)`."
_SPOILT = (
    "It was so before the trace. Build or load the model again, and trace the steps that led here."
)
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
    draft.message = f"In step {within.step}, {_continued(clause)}."
    if runaway := runaway_until(facts, within):
        draft.message = f"{draft.message[:-1]}, after {runaway.growth}."
        draft.places[1:1] = runaway.updates
        known = "" if draft.fix == _UNKNOWN else f" Or: {_continued(draft.fix)}"
        draft.fix = RUNAWAY_FIX + known
    return draft


def _continued(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def _forward(facts: Facts, within: Pass) -> Draft | None:
    loss = next((value for value in within.losses if is_bad(value.kept)), None)
    if loss is None or (within.guessed and not (loss.summary and loss.summary.nans)):
        return None
    born = birth_of(facts, loss)
    leaves = [node.leaf for node in within.nodes if node.leaf and got_bad(within, node)]
    message = f"{born_clause(born)}, and it reaches the loss."
    places = [*origin_places(facts, born), facts.loss_place(within)]
    if born.producer is None:
        users = facts.flow.users.get(born, [])
        places[:0] = facts.at(users[0] if users else None, "first used here")
    draft = Draft("non-finite", "error", message, _fix(born.producer), places, leaves)
    if born.producer is None and _is_model_state(facts, born):
        draft.fix = _SPOILT
    elif (edit := _spoilt_gradient(facts, born.producer)) is not None:
        draft.message = f"{born_clause(edit)}, in a gradient that the optimizer then applies."
        draft.places[:0] = facts.at(edit.producer, "born here")[:1]
        draft.fix = _fix(edit.producer)
    draft.box = facts.node_of(born)
    if draft.box is None and born.producer is not None:
        draft.box, draft.untracked = born.producer, {born.producer: list(born.producer.sources)}
    return draft


def _is_model_state(facts: Facts, value: Value) -> bool:
    modules = facts.recording.called_modules.values()
    state = (each for module in modules for each in module.buffers(recurse=False))
    return bool(value.leaf and value.leaf.is_parameter) or any(x is value.ref() for x in state)


def _spoilt_gradient(facts: Facts, step: Op | None) -> Value | None:
    """The birth of a NaN that was written into a ``.grad`` between backward and the step."""
    if step is None or step.name != OPTIMIZER_STEP:
        return None
    for op in (each for each in reversed(facts.flow.ops) if each.index < step.index):
        if op.name == "backward":
            break
        if op.written and op.name != OPTIMIZER_STEP and is_bad(op.outputs[0].kept):
            made = op.written[0].producer
            if made is not None and made.name == "grad" and not is_bad(op.written[0].kept):
                return birth_of(facts, op.outputs[0])
    return None


def _backward(facts: Facts, within: Pass) -> Draft | None:
    bad = [node for node in within.outgoing if any_bad(within.outgoing[node])]
    if not bad and not any(node.is_leaf and got_bad(within, node) for node in within.nodes):
        return None
    signal = facts.signal(within)
    wanted = {facts.node_of(value) for value in within.wanted or ()}
    harmful: set[LiveNode] = set()
    for node in reversed(signal.order):
        sent = within.outgoing.get(node, ())
        ends = node.is_leaf or node in wanted or (within.error and node not in within.outgoing)
        onward = zip(node.edges, sent, strict=False)
        if ends:
            if got_bad(within, node) or node not in within.incoming:
                harmful.add(node)
        elif any(target in harmful and is_bad(kept) for (target, _), kept in onward):
            harmful.add(node)
    sending = set(bad)
    births = [
        each
        for each in signal.order
        if each in harmful and (each in sending or got_bad(within, each))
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
    if got_bad(within, node):
        return _on_arrival(facts, within, node, branch)
    kept = next(each for each in within.outgoing[node] if each and is_bad(each))
    op, call = node.op, op_name(node.op, f"`{node.name}`")
    reaches = f", and the gradient of {listing(leaves)} inherits it" if leaves else ""
    places, fix = facts.at(op, "born here, in backward"), _fix(op)
    used = [value for value in (*op.sources, *op.outputs) if is_bad(value.kept)] if op else []
    if used:
        born = birth_of(facts, max(used, key=lambda v: bool(v.summary and v.summary.nans)))
        mask = _masker(facts, within, born)
        message = f"{born_clause(born)}; {op_name(mask, 'the loss')} leaves that out, but the "
        message += f"backward of {call} still computes with it and makes {kinds_in(kept)}{reaches}."
        origin = origin_places(facts, born)
        computed = not is_literal(born)
        places = [*origin[:1], *places, *origin] if computed else [*places, *origin]
        places += facts.at(mask, "left out here")[:1]
        fix = (computed and remedy(born.producer)) or _BEFORE
        if computed and mask is not None and base_name(mask) == "where":
            fix = f"{_GUARD} Or: {_continued(fix)}"
    else:
        message = f"The backward of {call} makes {faults_in(kept)}{inputs_at(op, kept)}{reaches}."
        places += input_places(facts, op)
    severity: Severity = "warning" if within.guessed else "error"
    return Draft("non-finite", severity, message, fix, places, leaves, node, [*branch])


def _on_arrival(facts: Facts, within: Pass, node: LiveNode, branch: list[LiveNode]) -> Draft:
    """The gradient is not finite at a node, although every gradient sent to it was."""
    links = facts.signal(within).arriving.get(node, [])
    kept = next(each for each in within.incoming[node] if each and is_bad(each))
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
    message = f"The gradient of {name} holds {faults_in(kept)}: {cause}."
    return Draft("non-finite", "error", message, fix, places, leaves, node, [*branch])


def _is_scaler_overflow(facts: Facts, within: Pass, node: LiveNode) -> bool:
    """Whether a ``GradScaler`` is at work, and the node copes with a smaller gradient."""
    slots = (target.expected[slot] for target, slot in node.edges if target)
    if not facts.recording.unscales or all(
        each is None or each.dtype is not torch.float16 for each in (*node.expected, *slots)
    ):
        return False
    arrived = within.incoming.get(node, ())
    if any_bad(arrived) or not is_whole(arrived):
        return not any(each and each.summary and each.summary.nans for each in arrived)
    smaller = [None if each is None else each / 4096 for each in copies_of(arrived)]
    return all(each is None or each.isfinite().all() for each in respond(node, smaller))


def _masker(facts: Facts, within: Pass, born: Value) -> Op | None:
    """The first call on the way to the loss whose result is finite again."""
    upstream = facts.upstream(within)
    tainted = facts.flow.downstream([born], lambda value: value in upstream and is_bad(value.kept))
    results = (each for value in tainted for each in facts.flow.children(value))
    clean = (each for each in results if each in upstream and each not in tainted)
    return next((each.producer for each in clean if each.is_float), None)


def _fix(op: Op | None) -> str:
    written = op is not None and any(is_literal(value) for value in op.outputs)
    return _BEFORE if written else remedy(op) or _UNKNOWN
