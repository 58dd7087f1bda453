"""A backward pass went into a part of the graph that an earlier one had freed."""

from __future__ import annotations

from collections.abc import Container, Iterator

from autograd_lens.capture.backward.holder import is_second_time_error
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import OPTIMIZER_STEP, Leaf
from autograd_lens.diagnose.carried import CARRIED_FIX, carrier, older_graph
from autograd_lens.diagnose.drafts import Draft, op_name, place, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.signal import below, in_backward_order

_PICKS = frozenset({"Select", "Slice", "Index", "Gather"})
_UPDATES = (OPTIMIZER_STEP, "set_data")


def freed_graph(facts: Facts) -> Iterator[Draft]:
    seen = set()
    for each in facts.recording.passes:
        if each.op and each.error and is_second_time_error(each.error):
            facts.explained_passes.add(each)
            if each.location not in seen:
                seen.add(each.location)
                yield _draft(facts, each)


def _draft(facts: Facts, second: Pass) -> Draft:
    passes = facts.recording.passes
    earlier = passes[: passes.index(second)]
    stuck = [node for node in second.nodes if node.spent and node not in second.outgoing]
    ran_before = {node for each in earlier for node in each.outgoing}
    shared = {*stuck, *(node for node in second.nodes if node in ran_before)}
    if second.window_start:
        shared.update(n for n in second.nodes if n.op is None or n.op.index < second.window_start)
    harmful = set(stuck)
    order = in_backward_order(second.nodes)
    for node in reversed(order):
        if any(target in harmful for target in node.targets):
            harmful.add(node)
    top = next((node for node in order if node in shared and node in harmful), None)
    again = facts.pass_place(second, "second backward")
    if (top is None or top.op is None) and (older := carrier(facts, second, _is_freed)):
        value, user = older
        message = f"{older_graph(value, user)}, and was freed by an earlier backward pass."
        places = [*facts.at(user, "used again here")[:1], again]
        return Draft("freed-graph", "error", message, CARRIED_FIX, places, box=facts.node_of(value))
    if top is None:
        message = "This backward pass goes through a graph that an earlier one has freed."
        return Draft("freed-graph", "error", message, "Run the forward pass again.", [again])
    first = next((each for each in reversed(earlier) if top in each.outgoing), None)
    freed_at = first.location if first else next(iter(stuck), top).spent_at
    freed = place(freed_at, "first backward, which freed it")
    built = facts.at(top.op, "built here")
    part = below([top])
    leaves = [node.leaf for node in part if node.leaf]
    name = _name(top)
    if any(top is root for root, _ in second.roots):
        message = f"The graph of {name} is differentiated twice, but the first pass freed it."
        fix = "Compute it again before the second pass, or give the first `retain_graph=True`."
        places = [again, freed, *built]
    else:
        message = (
            f"The graph behind {name} was freed by an earlier backward pass, "
            "and this loss uses it again."
        )
        users = [node for node in order if top in node.targets]
        used = facts.at(users[-1].op, "used again here")
        if _only_picks_from(part, second) and not _updates_between(facts, top, leaves, second):
            fix = "Pass `retain_graph=True` to each pass but the last, or differentiate their sum."
            places = [again, freed, *built]
        elif freed_at == second.location:
            fix = CARRIED_FIX
            places = [*built[:1], *used[:1], again, *built[1:]]
        else:
            fix = (
                "Give the first loss a `.detach()`ed copy if it should not train that part; "
                "otherwise add the losses and call `backward` once."
            )
            before = [node for node in first.nodes if top in node.targets] if first else []
            early = facts.at(before[0].op, "first used here")[:1] if before else []
            places = [*built[:1], freed, *early, again, *used[:1]]
    return Draft("freed-graph", "error", message, fix, places, leaves, top, list(part))


def _only_picks_from(shared: Container[LiveNode], within: Pass) -> bool:
    """Whether the pass differentiates a part of one result, as for a row of a Jacobian."""
    kinds = {node.stem for node in within.nodes if node not in shared}
    return bool(kinds & _PICKS) and kinds <= _PICKS | {"Sum", "Mean"}


def _updates_between(facts: Facts, built: LiveNode, leaves: list[Leaf], second: Pass) -> bool:
    """A graph that is retained across an update would only be out of date."""
    start, end = (each.op.index if each.op else 0 for each in (built, second))
    ops = (op for op in facts.recording.ops if start < op.index < end)
    weights = {leaf.first.memory for leaf in leaves}
    return any(op.name in _UPDATES or any(v.memory in weights for v in op.written) for op in ops)


def _is_freed(node: LiveNode) -> bool:
    errors = (each.error for each in node.saved or () if each.error)
    return node.spent or any(map(is_second_time_error, errors))


def _name(node: LiveNode) -> str:
    value = next(iter((node.values or {}).values()), None)
    return value_name(value) if value else f"the result of {op_name(node.op, node.name)}"
