"""Answers from plain records alone, so that they also work on a trace loaded from a file."""

from __future__ import annotations

from collections import Counter

from autograd_lens.diagnose.drafts import UNCHECKED, join_names
from autograd_lens.graph.findings import Finding
from autograd_lens.graph.records import Graph, NodeRecord
from autograd_lens.graph.verdict import Status, Verdict, VerdictCheck

_SENDS_NONE = "sends no gradient this way: it has none, or the pass was asked for other tensors"


def verdict_of(graph: Graph, findings: list[Finding]) -> Verdict:
    line = verdict(graph, findings)
    failed = any(each.severity != "note" for each in findings)
    status: Status = "failed" if failed else "passed" if line[:7] == "Healthy" else "inconclusive"
    unchecked = any(note.startswith(UNCHECKED) for note in graph.notes)
    return Verdict(status, line, [VerdictCheck("gradient flow", status, line)], unchecked)


def verdict(graph: Graph, findings: list[Finding]) -> str:
    """One line on the health of the trace."""
    counts = Counter(finding.severity for finding in findings)
    alarms = [_count(counts[each], each) for each in ("error", "warning") if counts[each]]
    if alarms:
        return f"Found {' and '.join(alarms)}."
    if _is_incomplete(graph):
        return "The trace is incomplete, so the lens cannot say whether the gradients are healthy."
    if not graph.error and {each.kind for each in graph.passes if each.error} == {"lens"}:
        return "The lens could not finish a backward pass of its own, so it cannot judge this one."
    if graph.error or any(each.error for each in graph.passes):
        return "The code raised an error, for which the lens found no cause in the gradients."
    leaves = [node for node in graph.nodes if node.kind == "leaf"]
    states = {node.id: _state(node) for node in leaves}
    if _has_stray_nan(graph, findings):
        return "Some gradients are NaN or infinite, and the lens found no cause."
    if "non-finite" in states.values():
        return "Some gradients of the pass shown are not finite, for the reason in the note."
    if not any(_state(node) == "ok" for node in leaves or graph.nodes):
        if "zero" in states.values():
            return "Every trainable tensor's gradient is zero."
        return "No gradient reached a trainable tensor in this trace."
    excused = [
        name
        for finding in findings
        if finding.kind == "zero-gradient" and finding.severity == "note"
        for name in finding.tensors
    ]
    flowing = sum(states[node.id] == "ok" and node.name not in excused for node in leaves)
    unchecked = [note for note in graph.notes if note.startswith(UNCHECKED)]
    # A hand-written backward may send a wrong gradient that flows as well as a right one.
    line = "The" if unchecked else "Healthy: the"
    line += f" gradient reaches {_count(flowing, 'trainable tensor')}"
    line += " in the passes that were kept." if len(graph.steps) > len(graph.passes) else "."
    if excused:
        line += f" It is harmlessly zero for {join_names([f'`{name}`' for name in excused])}."
    others = [
        f"`{node.name}`"
        for node in leaves
        if states[node.id] == "zero" and node.name not in excused
    ]
    if others:
        line += f" In the pass shown it is zero for {join_names(others)}."
    return " ".join([line, *unchecked])


def is_undecided(graph: Graph, findings: list[Finding]) -> bool:
    """Whether something is amiss that no finding accounts for."""
    return _is_incomplete(graph) or _has_stray_nan(graph, findings)


def _is_incomplete(graph: Graph) -> bool:
    return any("incomplete" in note for note in graph.notes)


def _has_stray_nan(graph: Graph, findings: list[Finding]) -> bool:
    explained = any(finding.kind == "non-finite" for finding in findings)
    leaves = (node for node in graph.nodes if node.kind == "leaf")
    return not explained and any(_state(node) == "non-finite" for node in leaves)


def why(graph: Graph, findings: list[Finding], node_id: int) -> str:
    """Whether the gradient reaches a node, and if not, why."""
    node = graph.nodes[node_id]
    state = _state(node)
    cause = next((_told(each) for each in findings if _concerns(each, node)), "")
    if state == "ok":
        norm = max(each.norm for each in node.incoming if each is not None)
        return f"Yes. A gradient of norm {norm:.3g} arrives here. {cause}".strip()
    sent = (e for each in graph.nodes for e in each.inputs if e.target == node_id)
    if state == "none" and any(edge.state == "ok" for edge in sent):
        return f"A gradient was sent here, but the pass ended before this node ran. {cause}".strip()
    opening = {
        "none": "No.",
        "zero": "Only zeros arrive here.",
        "non-finite": "A gradient arrives here, but it holds NaN or Inf.",
    }[state]
    return f"{opening} {cause or _from_edges(graph, node, state)}".strip()


def _from_edges(graph: Graph, node: NodeRecord, state: str) -> str:
    """Walks towards the loss to where the gradient was last as it should be."""
    if node.kind == "untracked":
        return "Autograd did not record this operation."
    users: dict[int | None, list[tuple[NodeRecord, bool, str]]] = {}
    for each in graph.nodes:
        for edge in (*each.inputs, *each.side_inputs):
            users.setdefault(edge.target, []).append((each, edge.cut, edge.state))
    waiting, seen = [node], {node.id}
    for current in waiting:
        for user, is_cut, sent in users.get(current.id, ()):
            if is_cut and state == "none":
                return f"The graph is cut at {_named(user)}."
            if _state(user) == "ok" and sent == state:
                what = {"none": _SENDS_NONE, "zero": "turns the gradient to zero"}
                return f"{_named(user)} {what.get(state, 'makes the first such values')}."
            if user.id not in seen and (state == "none" or sent == state):
                seen.add(user.id)
                waiting.append(user)
    if state == "zero":
        return "The gradients that flow towards it add up to zero."
    if state != "none":
        return ""
    for run in graph.passes:
        if not seen.isdisjoint(run.roots):
            if run.error:
                return "The backward pass raised an error before it got here."
            return "The backward pass was only asked for the gradients of other tensors."
    return "No loss that was differentiated depends on it."


def _concerns(finding: Finding, node: NodeRecord) -> bool:
    if node.kind == "leaf" and node.name in finding.tensors:
        return True
    return _state(node) != "ok" and (node.id == finding.node or node.id in finding.branch)


def _told(finding: Finding) -> str:
    return f"{finding.message} ({finding.location})" if finding.location else finding.message


def _named(node: NodeRecord) -> str:
    return f"`{node.name}` ({node.location})" if node.location else f"`{node.name}`"


def _state(node: NodeRecord) -> str:
    states = {each.state for each in node.incoming if each is not None}
    return next((each for each in ("non-finite", "ok", "zero") if each in states), "none")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
