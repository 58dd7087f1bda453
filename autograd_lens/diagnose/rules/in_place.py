"""A value that the backward pass needs was overwritten, or a write was refused."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from autograd_lens.capture.backward.holder import conflict_versions
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import OPTIMIZER_STEP, Memory, Op, Value
from autograd_lens.diagnose.carried import CARRIED_FIX, carrier, older_graph
from autograd_lens.diagnose.drafts import Draft, op_name, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.signal import below

_OPERATORS = {"add_": "+", "sub_": "-", "mul_": "*", "div_": "/"}
_is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
Writes = dict[Memory, list[tuple[Op, Value]]]


def in_place(facts: Facts) -> Iterator[Draft]:
    writes: Writes = {}
    for op in facts.recording.ops:
        for value in op.written:
            writes.setdefault(value.memory, []).append((op, value))
    drafts: dict[object, Draft] = {}
    for within in facts.recording.passes:
        conflicts = list(_conflicts(facts, within))
        if conflicts:
            facts.explained_passes.add(within)
        for node, version in conflicts:
            changed, writer = _culprit(facts, node, version, writes)
            key = writer.location if writer else None
            if key not in drafts:
                drafts[key] = _draft(facts, within, node, changed, writer)
    yield from drafts.values()
    yield from _unnoticed(facts, writes)


def _conflicts(facts: Facts, within: Pass) -> Iterator[tuple[LiveNode, int]]:
    """The nodes that cannot run, each with the version that it expects."""
    raised = conflict_versions(within.error) if within.error else None
    if raised is None and within.kind != "lens":
        return
    waiting = [node for node in facts.signal(within).order if node not in within.outgoing]
    waiting.sort(key=lambda node: -node.sequence)
    found = False
    for node in waiting:
        for saved in node.saved or ():
            if saved.error and (versions := conflict_versions(saved.error)):
                found = True
                yield node, versions[1]
    if raised is not None and not found:
        # A node that hides what it saved: the one that the engine would have run next.
        yield from [(node, raised[1]) for node in waiting if not node.is_leaf][:1]


def _culprit(
    facts: Facts, node: LiveNode, version: int, writes: Writes
) -> tuple[Value | None, Op | None]:
    op = node.op
    saved = [s.original for s in node.saved or () if s.error and s.original is not None]
    if op is None:
        return _culprit_in_earlier_graph(facts, saved, version, writes)
    shapes = [each.shape for each in saved]
    values = [value for value in (*op.inputs, *op.outputs) if value.version == version]
    for value in sorted(values, key=lambda each: each.shape not in shapes):
        for writer, earlier in writes.get(value.memory, ()):
            if writer.index >= op.index and earlier.version == version:
                return value, writer
    return None, None


def _culprit_in_earlier_graph(
    facts: Facts, saved: list[torch.Tensor], version: int, writes: Writes
) -> tuple[Value | None, Op | None]:
    """No recorded call made the node, so only its saved tensor's memory leads to the write."""
    for value in facts.recording.values.by_id.values():
        tensor = value.ref() if value.memory in writes else None
        if tensor is not None and any(_is_alias(tensor, each) for each in saved):
            for writer, earlier in writes[value.memory]:
                if earlier.version == version:
                    return value, writer
    return None, None


def _draft(
    facts: Facts, within: Pass, node: LiveNode, value: Value | None, writer: Op | None
) -> Draft:
    needs = f"`{node.name}` needs its old value"
    saved = facts.at(node.op, "saved here")
    places = [*facts.at(writer, "overwritten here"), *saved, facts.pass_place(within)]
    name = value_name(value) if value else "a saved tensor"
    if (
        writer is None
        and node.op is None
        and (older := carrier(facts, within, lambda n: n is node))
    ):
        message = f"{older_graph(*older)}, and what its `{node.name}` saved has changed since."
        fix = CARRIED_FIX
        places[:0] = facts.at(older[1], "used here")[:1]
    elif writer is None:
        message = f"A saved tensor was changed where the lens could not see it, and {needs}."
        fix = "Give this operation a `.clone()` of the tensor that is changed later."
    elif writer.name == OPTIMIZER_STEP:
        message = f"The optimizer's step changed {name} before this backward pass, and {needs}."
        fix = (
            "Call every `backward` before the step, or run the forward pass again after it. "
            "Detach what is carried over from an earlier step."
        )
    else:
        message = f"{op_name(writer)} overwrites {name}, and {needs}."
        fix = _fix(node, value, writer)
    leaves = [each.leaf for each in below([node]) if each.leaf]
    return Draft("in-place", "error", message, fix, places, leaves, node, [node])


def _fix(node: LiveNode, value: Value | None, writer: Op) -> str:
    if (writer.kwargs or {}).get("inplace"):
        return "Pass `inplace=False`."
    if value is not None and value.leaf is not None:
        return "Change the tensor only after `backward`, or before the forward pass."
    partial = any(each.producer and each.producer.name == "__getitem__" for each in writer.written)
    if writer.name in _OPERATORS and not partial:
        sign = _OPERATORS[writer.name]
        return f"Make a new tensor: `x = x {sign} y` in place of `x {sign}= y`."
    twin = writer.name.removesuffix("_")
    if writer.sources and not partial and twin != writer.name and hasattr(torch.Tensor, twin):
        return f"Make a new tensor: `x = x.{twin}(...)` in place of `x.{writer.name}(...)`."
    if node.op is None or value in node.op.outputs:
        return "Write into a `.clone()` of it."
    return (
        "Where it is saved, read a `.clone()` of it, as in `x[i] = f(x[i].clone())`; "
        "or write only after `backward`."
    )


def _unnoticed(facts: Facts, writes: Writes) -> Iterator[Draft]:
    """Writes through ``.data`` count no version, so backward silently reads the new numbers."""
    hidden = [
        (writer, value)
        for pairs in writes.values()
        for writer, value in pairs
        if value.producer is not None and value.producer.name == "data"
    ]
    if not hidden:
        return
    for within in facts.passes:
        end = within.op.index if within.op else facts.recording.op_count
        late: Writes = {}
        for write, value in hidden:
            if write.index < end:
                late.setdefault(value.memory, []).append((write, value))
        for node in within.outgoing:
            op = node.op
            for value in (*op.inputs, *op.outputs) if op else ():
                pairs = late.get(value.memory, ())
                writer = next((each for each, _ in pairs if op and each.index > op.index), None)
                if writer is not None and _reads_other_numbers(node, value, writer):
                    message = (
                        f"{op_name(writer)} overwrites {value_name(value)} through `.data`, which "
                        f"autograd cannot notice, so `{node.name}` computes a wrong gradient."
                    )
                    fix = "Make a new tensor in place of writing through `.data`."
                    places = [*facts.at(writer, "overwritten here"), *facts.at(op, "saved here")]
                    leaves = [each.leaf for each in below([node]) if each.leaf]
                    yield Draft("in-place", "warning", message, fix, places, leaves, node, [node])
                    return


def _reads_other_numbers(node: LiveNode, value: Value, writer: Op) -> bool:
    before, after = value.kept.copy, writer.outputs[0].kept.copy
    if before is None or after is None or before.shape != after.shape or before.equal(after):
        return False
    copies = [each.copy for each in node.saved or () if each.copy is not None]
    flipped = [copy.mT for copy in copies if copy.dim() == 2]
    return any(
        copy.dtype == after.dtype and torch.equal(copy, after) for copy in (*copies, *flipped)
    )
