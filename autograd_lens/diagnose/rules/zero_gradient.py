"""A live gradient became zero, or rounding noise, before it reached a trainable tensor."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.diagnose.drafts import Draft, listing
from autograd_lens.diagnose.draws import is_dropped_by_chance, is_whole_dropout
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import is_all_zero
from autograd_lens.diagnose.intent import uses_weights
from autograd_lens.diagnose.signal import (
    RESHAPES,
    below,
    count_of,
    is_norm_scale,
    is_offset,
    is_opaque,
    unreshaped,
)
from autograd_lens.diagnose.terms import terms_of
from autograd_lens.diagnose.zero_causes import cause_of, emptied_by
from autograd_lens.diagnose.zero_factors import zero_factor
from autograd_lens.diagnose.zero_kinds import RECURRENT, Cause, is_activation, is_flat
from autograd_lens.diagnose.zeroed import Stop, dead_leaves, fill, stops_of
from autograd_lens.graph.findings import Place

_MANY = 32
_DROPPED = "a random mask drops that branch for every sample of this step"


def zero_gradient(facts: Facts) -> Iterator[Draft]:
    dead = {leaf: each for leaf, each in dead_leaves(facts).items() if leaf not in facts.explained}
    stops = stops_of(facts, dead)
    drafts: dict[object, tuple[Draft, Cause]] = {}
    covered = {node for each in set(dead.values()) for node in facts.signal(each).alive}
    by_op = {stop.node.op: stop for stop in reversed(stops) if stop.node.op}
    excuses = {stop: _excuse(facts, stop, dead) for stop in stops}
    for stop in sorted(stops, key=lambda each: bool(excuses[each])):
        fill(stop, dead, covered)
        if not stop.leaves:
            continue
        origin = _origin(facts, stop, by_op)
        if not excuses[origin]:
            origin = _flattener(facts, origin, by_op)
        zero = zero_factor(stop) if origin is not stop else None
        zeros = facts.flow.upstream([zero], is_all_zero) if zero else {}
        follows = any(value.producer is origin.node.op for value in zeros)
        own = "" if follows else excuses[stop]
        reason = (
            own or excuses[origin] or _not_routed(facts, stop) or _moved_before(facts, origin, stop)
        )
        at = _places(facts, origin)
        key = reason or (str(at[0]) if at and at[0] else origin.node.name)
        if key not in drafts:
            cause = Cause(reason, "") if reason else cause_of(origin)
            draft = Draft("zero-gradient", "note" if reason else "warning", "", cause.fix, at)
            draft.box = origin.node
            drafts[key] = (draft, cause)
        drafts[key][0].leaves += stop.leaves
        drafts[key][0].branch += stop.branch
    for draft, cause in drafts.values():
        draft.message = f"{cause.what}, so no real gradient reaches {listing(draft.leaves)}."
        if draft.severity == "note":
            draft.message = (
                f"The gradient of {listing(draft.leaves)} is zero, which looks harmless: "
            )
            draft.message += f"{cause.what}."
        else:
            facts.blamed.add(draft.box)
        yield draft
    told = {draft.box for draft, _ in drafts.values()}
    for within in facts.training:
        yield from (draft for draft in _flat_terms(facts, within) if draft.box not in told)
        yield from _zero_seed(facts, within)


def _places(facts: Facts, stop: Stop) -> list[Place | None]:
    loss = facts.loss_place(stop.signal.within)
    if stop.link is None:
        links = [each for each in stop.signal.arriving[stop.node] if stop.signal.carries(each)]
        ops = sorted((each.source.op for each in links if each.source.op), key=lambda op: op.index)
        if len(links) == 1:
            ops = [op for op in (stop.node.op, *ops) if op]
        return [*(at for op in ops[:2] for at in facts.at(op, "cancels here")), loss]
    places = facts.at(stop.node.op, "becomes zero here")
    if (empty := emptied_by(stop)) is not None:
        return [*facts.at(empty.producer, "empty from here on"), *places, loss]
    zero = zero_factor(stop)
    if zero is not None:
        places += facts.at(_birth_of_zero(facts, zero).producer, "the zero comes from here")[:1]
    elif not stop.signal.dead_ends[stop.link]:
        given = stop.node.op.sources[:1] if stop.node.op else []
        for value in filter(is_all_zero, given):
            places += facts.at(_birth_of_zero(facts, value).producer, "zeros from here on")[:1]
        places += facts.at(stop.link.target.op, "its input")[:1]
    return [*places, loss]


def _birth_of_zero(facts: Facts, value: Value) -> Value:
    while earlier := list(filter(is_all_zero, facts.flow.parents(value))):
        value = earlier[0]
    return value


def _origin(facts: Facts, stop: Stop, by_op: dict[Op, Stop]) -> Stop:
    """The stop whose forward result is the zero that this one multiplies by, or else itself."""
    zero = zero_factor(stop)
    if zero is not None and len(by_op) > 1:
        for value in facts.flow.upstream([zero]):
            other = by_op.get(value.producer) if value.producer else None
            if other is not None and other.node is not stop.node and zero_factor(other) is None:
                return other
    return stop


def _flattener(facts: Facts, stop: Stop, by_op: dict[Op, Stop]) -> Stop:
    """The earliest stop whose constant result is all that this one gets, or else itself."""
    if stop.node.op is None or stop.link is None or is_flat(stop):
        return stop
    constants = facts.flow.upstream(filter(_is_flattened, stop.node.op.sources), _is_flattened)
    ops = (value.producer for value in constants if value.producer in by_op)
    first = min(filter(None, ops), key=lambda op: op.index, default=None)
    return by_op[first] if first else stop


def _is_flattened(value: Value) -> bool:
    """Whether a computed tensor holds one number many times."""
    summary = value.summary
    if value.grad_fn is None or summary is None:
        return False
    return summary.count > 1 and summary.min == summary.max


def _excuse(facts: Facts, stop: Stop, dead: dict[Leaf, Pass]) -> str:
    signal = stop.signal
    learns = any(node.is_leaf for node in signal.alive)
    if not learns:
        return ""
    if stop.link and is_opaque(stop.node):
        return f"it ends inside `{stop.node.name}`, where the lens cannot look, and others learn"
    if _is_redundant_bias(stop):
        return "its terms cancel in the sum, as always for a bias before a softmax or a norm"
    if stop.link and is_norm_scale(stop.link) and signal.dead_ends[stop.link]:
        return "its terms cancel in the sum, as they do for a scale that a later norm undoes"
    if stop.link and is_whole_dropout(stop.node.op):
        return _DROPPED
    zero = zero_factor(stop) or _zero_result(stop)
    if zero is not None:
        for value in facts.flow.upstream([zero], is_all_zero):
            if value.leaf is not None and value.leaf.moved and value.leaf not in dead:
                return "a factor that starts at zero holds it back only until it has learnt"
        if is_dropped_by_chance(facts, zero):
            return _DROPPED
        if not zero.requires_grad and stop.link and _is_recurrent(stop):
            return "the hidden state that it multiplies is still zero"
    return ""


def _zero_result(stop: Stop) -> Value | None:
    """The result of a custom Function that returns zeros both ways, as a product with zero does."""
    op, link = stop.node.op, stop.link
    if not (stop.node.is_custom and op and link and len(op.outputs) == 1):
        return None
    sent = stop.signal.within.outgoing[stop.node][link.position]
    return op.outputs[0] if sent is not None and is_all_zero(op.outputs[0]) else None


def _not_routed(facts: Facts, stop: Stop) -> str:
    """An expert that this batch did not choose."""
    op = stop.node.op
    if op is None or is_flat(stop) or not all(map(facts.is_alternative, stop.leaves)):
        return ""
    uses = (node.op for node in stop.branch if node.op and any(t.is_leaf for t in node.targets))
    results = [value for each in uses for value in each.outputs]
    empty = emptied_by(stop) is not None or (bool(results) and all(0 in v.shape for v in results))
    zero = zero_factor(stop)
    choices = [value for value in op.sources if value is zero or not value.is_float]
    cuts = (cut for value in facts.flow.upstream(choices) for cut in facts.flow.cuts_into(value))
    if empty or any(not cut.result.is_float for cut in cuts):
        return "no sample of this batch was routed that way"
    return ""


def _is_recurrent(stop: Stop) -> bool:
    op = stop.node.op
    return op is not None and op.name.startswith(RECURRENT)


def _moved_before(facts: Facts, origin: Stop, stop: Stop) -> str:
    within = stop.signal.within
    others_learn = any(node.is_leaf for node in stop.signal.alive)
    exact = all(stop.signal.norms[node] == 0 for node in stop.branch if node.is_leaf)
    calm = others_learn or all(map(is_all_zero, within.losses))
    if within.step and exact and calm and all(leaf.moved for leaf in stop.leaves):
        return "" if _is_dead_layer(facts, origin) else "other steps of the loop brought a gradient"
    return ""


def _is_dead_layer(facts: Facts, stop: Stop) -> bool:
    """Whether a hidden activation is flat on a whole batch, which the next batch will not mend."""
    op = stop.node.op
    if op is None or not is_activation(stop) or count_of(stop.node) < _MANY:
        return False
    later = facts.flow.downstream(op.outputs, facts.upstream(stop.signal.within).__contains__)
    users = (value.producer for value in later if value.producer not in (None, op))
    return any(uses_weights(each) for each in users if each)


def _is_redundant_bias(stop: Stop) -> bool:
    """Whether the gradient cancels only in being summed for a shift that all elements share."""
    link = stop.link
    if link is None:
        links = stop.signal.arriving[stop.node]
        return stop.node.is_leaf and all(is_offset(each) for each in links)
    if not stop.signal.dead_ends[link] or not count_of(link.source):
        return False
    target = unreshaped(link.target)
    if link.source.name.startswith(RESHAPES):
        users = (each.source.name for each in stop.signal.arriving.get(link.source, ()))
        return target.is_leaf and all(name.startswith(("Add", "Sub")) for name in users)
    return is_offset(link._replace(target=target))


def _flat_terms(facts: Facts, within: Pass) -> Iterator[Draft]:
    """Terms of the loss whose every way to a leaf goes through a step function."""
    signal = facts.signal(within)
    stops = [Stop(link.source, link, signal) for link in signal.dead_ends]
    flat = {stop.link: stop for stop in stops if stop.link and is_flat(stop)}
    if not flat:
        return
    useful: set[LiveNode] = set()
    for node in reversed(signal.order):
        if node.is_leaf or node in useful:
            links = signal.arriving.get(node, ())
            useful.update([node, *(link.source for link in links if link not in flat)])
    for term in (term for loss in within.losses for term in terms_of(loss, ())):
        start = facts.node_of(term.value)
        if start is None or start in useful or term.value.shape:
            continue
        part = set(below([start]))
        stop = next((each for each in flat.values() if each.node in part), None)
        leaves = [node.leaf for node in signal.order if node in part and node.leaf]
        if stop is not None and not facts.explained.issuperset(leaves):
            cause = cause_of(stop)
            name = f"the loss term `{term.value.label}`" if term.value.label else "a loss term"
            message = f"{cause.what}, so {name} trains nothing."
            places = _places(facts, stop)
            yield Draft("zero-gradient", "warning", message, cause.fix, places, leaves, stop.node)


def _zero_seed(facts: Facts, within: Pass) -> Iterator[Draft]:
    if within.roots and not within.error and not facts.signal(within).alive:
        leaves = [node.leaf for node in within.nodes if node.leaf and not node.leaf.moved]
        if leaves and not facts.explained.issuperset(leaves):
            message = "The gradient given to `backward` is all zeros, and so is every other."
            fix = "Pass a gradient that is not zero, such as `torch.ones_like(output)`."
            places = [facts.pass_place(within)]
            root = within.roots[0][0]
            yield Draft("zero-gradient", "warning", message, fix, places, leaves, root)
