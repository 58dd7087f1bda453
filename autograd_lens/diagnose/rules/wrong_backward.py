"""A custom Function's backward disagrees with finite differences of its forward."""

from __future__ import annotations

import dis
import inspect
from collections import Counter
from collections.abc import Iterator
from types import CodeType

from torch.autograd import Function

from autograd_lens.backward.checking.check import check_node
from autograd_lens.backward.checking.records import Check
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.forward.sources import is_library_file, locate
from autograd_lens.capture.recording import Recording
from autograd_lens.diagnose.drafts import Draft, place
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.signal import below
from autograd_lens.diagnose.surrogates import purpose_of
from autograd_lens.graph.findings import Place

_CALLS_PER_LINE = 3
_FIX = (
    "Return, for each input, the incoming gradient times the derivative of `forward`; "
    "`torch.autograd.gradcheck` confirms it."
)


def wrong_backward(facts: Facts) -> Iterator[Draft]:
    tried: Counter[object] = Counter()
    drafts: dict[type, Draft] = {}
    for node in list(facts.recording.nodes.values()):
        function = node.hand_written
        if function is None or not (returns := return_places(function)):
            continue
        key = (function, node.op.site if node.op else None)
        earlier = drafts.get(function)
        if tried[key] >= _CALLS_PER_LINE or (earlier and earlier.severity != "note"):
            continue
        tried[key] += 1
        check = check_node(node, _used_slots(facts, node))
        if check.status in ("unavailable", "random"):
            facts.recording.note(f"`{function.__name__}` was not checked. {check.message}")
        elif check.status == "disagrees":
            drafts[function] = _draft(
                node, function.__name__, check, [*returns[:2], *facts.at(node.op, "applied here")]
            )
    yield from drafts.values()


def unchecked_functions(recording: Recording) -> list[str]:
    used = dict.fromkeys(node.hand_written for each in recording.passes for node in each.nodes)
    return [f"`{each.__name__}`" for each in used if each and return_places(each)]


def _used_slots(facts: Facts, node: LiveNode) -> list[int]:
    """The outputs that got a gradient. A backward may rightly ignore the others."""
    arrived = (each.incoming.get(node, ()) for each in facts.recording.passes)
    slots = {slot for gradients in arrived for slot, kept in enumerate(gradients) if kept}
    return sorted(slots)


def _draft(node: LiveNode, function: str, check: Check, places: list[Place | None]) -> Draft:
    name = f"`{function}.backward`"
    wrong = [each for each in check.inputs if each.status == "disagrees"]
    if purpose := purpose_of(node.op, wrong):
        return Draft("wrong-backward", "note", f"{name} {purpose}.", "", places, box=node)
    worst = wrong[0]
    how = f"differs from finite differences by up to {worst.error:.3g}"
    if worst.factor == 0:
        how = "is missing or zero, although the result depends on that input"
    elif worst.factor is not None:
        how = f"is {worst.factor:.4g} times what finite differences give"
    targets = [target for each in wrong if (target := node.edges[each.index][0])]
    leaves = [each.leaf for each in below(targets) if each.leaf]
    message = f"The gradient that {name} returns for `{worst.name}` {how}."
    return Draft("wrong-backward", "warning", message, _FIX, places, leaves, node, [node])


def backward_code(function: type[Function]) -> CodeType | None:
    return getattr(inspect.unwrap(function.backward), "__code__", None)


def return_places(function: type[Function]) -> list[Place | None]:
    """The lines at which the user's backward returns, last first. Empty for a library's."""
    code = backward_code(function)
    if code is None or is_library_file(code.co_filename):
        return []
    lines = {
        each.positions.lineno
        for each in dis.get_instructions(code)
        if each.opname.startswith("RETURN_") and each.positions and each.positions.lineno
    }
    return [
        place(locate(code.co_filename, line, code.co_name), "returned here")
        for line in sorted(lines or {code.co_firstlineno}, reverse=True)
    ]
