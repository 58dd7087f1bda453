"""Keeps a training loop's trace bounded: the latest step, and the first that went wrong."""

from __future__ import annotations

import math
from typing import Any

from autograd_lens.capture.backward.nodes import walk
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.backward.teardown import DEEP
from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.capture.keeping import FORGOTTEN
from autograd_lens.capture.recording import Recording
from autograd_lens.graph.records import GradientState, StepRecord

_MOST_IN_A_STEP = 8


def admit(recording: Recording, new: Pass) -> None:
    """Add a finished pass, in place of those of the same call's previous step."""
    assert new.op is not None
    if not recording.steps:
        recording.first_pass_index = new.op.index
    key = _call_stack(new.op)
    earlier = recording.latest_pass.get(key, [])
    # `for loss in losses: loss.backward()` is one step: all its graphs were there from the start.
    siblings = [each for each in earlier if _stands_beside(new, each)][1 - _MOST_IN_A_STEP :]
    recording.latest_pass[key] = [*siblings, new]
    recording.passes.append(new)
    if earlier:
        last = earlier[-1]
        assert last.op is not None
        new.step = last.step + 1
        new.window_start = last.window_start if last in siblings else last.op.index + 1
    norm, state = _note_leaves(recording, new)
    recording.steps.append(StepRecord(new.location, new.step, norm, state))
    if fault := _fault(new, state):
        recording.first_faulty.setdefault(fault, new)
    if not new.create_graph:
        recording.values.budget.renew()
        recording.values.rerun_budget.renew()
    spared = [*siblings, *recording.first_faulty.values()]
    if superseded := [each for each in earlier if each not in spared]:
        recording.passes[:] = [each for each in recording.passes if each not in superseded]
        # A differentiable gradient is a part of some later loss, not a step of training.
        if not new.create_graph:
            _drop_operations(recording, spent=_drop_nodes(recording))
            recording.values.forget_dead()


def _stands_beside(new: Pass, earlier: Pass) -> bool:
    """Whether the new pass starts from other results, which existed before the earlier ran."""
    assert earlier.op is not None
    made_before = all(node.sequence < earlier.op.first_sequence for node, _ in new.roots)
    return bool(new.roots) and made_before and new.roots != earlier.roots


def _fault(new: Pass, state: GradientState) -> str:
    if new.error is not None:
        return "error"
    losses = [value.summary for value in new.losses]
    if any(loss is not None and loss.state == "non-finite" for loss in losses):
        return "non-finite"
    return state if state in ("zero", "non-finite") else ""


def _call_stack(op: Op) -> tuple[Any, ...]:
    sites, call = [op.site], op.call
    while call is not None:
        sites.append(call.site)
        call = call.parent
    return tuple((id(site.code), site.span) for site in sites if site is not None)


def _note_leaves(recording: Recording, new: Pass) -> tuple[float, GradientState]:
    """The size and state of all leaves' gradients together."""
    assert new.op is not None
    summaries = []
    for node, gradients in new.incoming.items():
        if node.is_leaf and gradients[0] is not None:
            summary = gradients[0].summary
            summaries.append(summary)
            # A graph from before the trace may lead to a leaf that no traced call has used.
            value = recording.values.known(node.variable) or recording.values.current(node.variable)
            if value.leaf is not None:
                value.leaf.reached = True
                value.leaf.moved |= summary is None or summary.state != "zero"
    if new.kind == "grad":
        summaries = [value.summary for value in new.op.outputs]
    known = [summary for summary in summaries if summary is not None]
    if not known:
        return math.nan, "none"
    states = {summary.state for summary in known}
    state: GradientState = (
        "non-finite" if "non-finite" in states else "ok" if "ok" in states else "zero"
    )
    return math.hypot(*(each.norm for each in known if not math.isnan(each.norm))), state


def _drop_nodes(recording: Recording) -> set[Any]:
    """Returns the grad_fns of the dropped nodes that no later backward can use."""
    kept = {node for each in recording.passes for node in each.nodes}
    dropped = [node for node in recording.live.values() if node not in kept]
    for node in dropped:
        node.release()
        del recording.live[node.grad_fn]
    return {node.grad_fn for node in dropped if node.spent}


def _drop_operations(recording: Recording, spent: set[Any]) -> None:
    """Forget the operations that no kept pass, and no graph still to be used, consists of."""
    if len(recording.ops) > DEEP:
        # Walking makes a deep graph safe to free, also one that no backward pass went through.
        ends = [value.grad_fn for op in recording.ops for value in op.outputs]
        walk([end for end in ends if end and end not in recording.live and end not in spent], {})
    windows = [(each.window_start, each.op.index) for each in recording.passes if each.op]
    needed: set[Value] = set()
    kept: list[Op] = []
    dropped: list[Value] = []
    for op in reversed(recording.ops):
        if any(first <= op.index <= last for first, last in windows) or any(
            _is_in_use(recording, value, needed, spent) for value in op.outputs
        ):
            needed.update(op.inputs)
            kept.append(op)
            continue
        recording.forget_functions_of(op)
        op.args, op.kwargs, op.setting, op.error = (), None, None, None
        for value in op.outputs:
            value.grad_fn = value.owner = value.tied = None
        dropped += op.outputs + [each for each in op.inputs if each.producer is None]
        if op.index <= recording.first_pass_index:
            kept.append(op)  # What ran before the loop may explain any step.
        else:
            op.inputs, op.sources, op.written = [], [], ()
    recording.ops = kept[::-1]
    # Only now is it known what an earlier step needs too, such as the weights that it began with.
    for value in dropped:
        is_current = value.ref() is not None and value.seen_write is value.memory.write
        if value not in needed and not is_current:
            value.kept = FORGOTTEN


def _is_in_use(recording: Recording, value: Value, needed: set[Value], spent: set[Any]) -> bool:
    if value.grad_fn is None:
        return False
    if value.grad_fn in recording.live:
        return True
    return value.grad_fn not in spent and (value in needed or value.ref() is not None)
