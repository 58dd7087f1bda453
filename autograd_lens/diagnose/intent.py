"""Tells cuts that were made on purpose from the rest, by what becomes of the value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from torch import nn

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.capture.forward.frames import Call
from autograd_lens.capture.forward.switches import SAMPLING
from autograd_lens.diagnose.facts import LEFT_OUT, Facts
from autograd_lens.diagnose.flow import Cut, is_all_zero
from autograd_lens.diagnose.terms import SUMS, base_name

_COMPARISONS = ("loss", "entropy", "kl_div", "dist", "similarity", "sub")
DISCRETE_DRAWS = frozenset({"multinomial", "bernoulli", "poisson", "binomial"})
_PRODUCTS = frozenset({"mul", "matmul", "mm", "bmm", "einsum"})


def is_explicit(cut: Cut) -> bool:
    """Whether the call exists in order to stop gradients."""
    switch = cut.op.switch
    switched = switch is not None and switch.how != SAMPLING
    return cut.reentry is None and (switched or base_name(cut.op) in ("detach", "data"))


def is_draw(cut: Cut) -> bool:
    """Whether the result is a random draw from a continuous distribution."""
    sampling = cut.op.switch is not None and cut.op.switch.how == SAMPLING
    return sampling and base_name(cut.op) not in DISCRETE_DRAWS


def purpose(facts: Facts, cut: Cut, leaves: Collection[Leaf], within: Pass) -> str:
    """Why it is fine that ``leaves`` get no gradient across the cut. Empty if it isn't."""
    if _feeds_probe(facts, cut, within):
        return "the gradient is taken with respect to the detached copy"
    unwanted = facts.is_left_out(leaves)
    if not is_explicit(cut) and cut.reentry is None:
        return LEFT_OUT if unwanted and cut.op.name in ("grad", "Parameter") else ""
    flow, upstream = facts.flow, facts.upstream(within)
    outside = flow.downstream([cut.result], lambda v: v in upstream and _is_outside(v))
    joins = [
        op
        for value in outside
        for op in flow.users.get(value, ())
        if any(each in upstream and each not in outside for each in op.outputs)
        and op.name != "grad"
    ]
    if joins and all(_is_critic(facts, op, cut, within) for op in joins):
        return "it is the fake input of a critic, which this step trains alone"
    if unwanted:
        return LEFT_OUT
    if any(map(facts.is_optimized, leaves)):
        return ""
    if any(leaf.module is None for leaf in leaves) or cut.reentry is not None:
        return ""
    if joins and all(op.name == "copy_" for op in joins) and cut.source.leaf is not None:
        return "their values only initialise another tensor"
    if joins and _is_template(facts, cut, joins, leaves, within):
        return "they are only the template that other layers were copied from"
    modules = [leaf.module for leaf in leaves if leaf.module is not None]
    resting = not any(module.training for module in modules)
    if resting and any(leaf.module and leaf.module.training for leaf in facts.connected):
        return "they belong to a network in eval mode, beside one that trains"
    sure = resting or cut.op.switch is not None or _has_twin(facts, leaves)
    if joins and all(_is_target(facts, op, outside, within, sure) for op in joins):
        return "they only make the target that the trained output is compared with"
    return ""


def is_evaluation(within: Pass, leaves: Collection[Leaf]) -> bool:
    """Whether the code calls no ``backward``, and makes no loss or runs its model in eval mode."""
    modules = [leaf.module for leaf in leaves if leaf.module is not None]
    resting = bool(modules) and not any(module.training for module in modules)
    return within.kind == "lens" and (resting or all(value.shape for value in within.losses))


def is_straight_through(facts: Facts, cut: Cut, others: list[Value]) -> bool:
    """Whether a constant is added only to replace a value and keep its gradient."""
    if cut.op.name == "grad":
        return False
    made = cut.source.producer
    origins = [cut.source, *(made.sources if made and base_name(made) in SUMS else ())]
    if any(each in origins for each in others):
        return True
    after = facts.flow.downstream([cut.result])
    return any(each.requires_grad and each in after for each in others)


def is_added_back(facts: Facts, cut: Cut, term: Value) -> bool:
    """Whether a number only undoes its own subtraction, as the shift of a stable logsumexp does."""
    if cut.reentry is None:
        return False
    trips = (each for v in facts.flow.upstream([term]) for each in facts.flow.trips.get(v, ()))
    return any(escape is cut.op and base_name(back) == "sub" for escape, back in trips)


def is_support_check(facts: Facts, cut: Cut, term: Value) -> bool:
    """Whether a comparison only adds ``log(1)``, as a density does inside its support."""
    if cut.result.is_float:
        return False
    before = facts.flow.upstream([term], lambda value: not value.requires_grad)
    between = facts.flow.downstream([cut.result], before.__contains__)
    return any(v.producer and base_name(v.producer) == "log" and is_all_zero(v) for v in between)


def _is_outside(value: Value) -> bool:
    """Whether the value has no history and is no parameter."""
    return not value.requires_grad or (value.leaf is not None and not value.leaf.is_parameter)


def _feeds_probe(facts: Facts, cut: Cut, within: Pass) -> bool:
    """Whether the value becomes a new leaf, whose gradient is what this pass is for."""
    upstream = facts.upstream(within)

    def enters(value: Value) -> bool:
        return value in upstream and (value.leaf is not None or not value.requires_grad)

    probes = {
        value.leaf
        for value in facts.flow.downstream([cut.result], enters)
        if value.leaf and value.leaf.module is None and facts.is_probe(value.leaf)
    }
    return any(node.leaf in probes for node in within.nodes) and not any(
        value.producer and value.producer.name == "grad" for value in upstream
    )


def _is_template(
    facts: Facts, cut: Cut, joins: list[Op], leaves: Collection[Leaf], within: Pass
) -> bool:
    """Whether parameters were copied to build a model, and not for one step of their own."""
    if cut.source.leaf is None or any(op.name != "Parameter" for op in joins):
        return False
    reads = facts.recording.grad_reads.values()
    if any(read.after and read.value.leaf in leaves for read in reads):
        return False
    copies = [value for op in joins for value in op.outputs]
    adapted = {
        value.leaf for each in facts.passes if each.create_graph for value in each.wanted or ()
    }
    if any(value.leaf in adapted for value in copies):
        return False
    # A copy that is made and used in a function that returns before backward is thrown away.
    finished = _calls_around(cut.op) - _calls_around(within.op)
    uses = (op for value in copies for op in facts.flow.users.get(value, ()))
    computing = (op for op in uses if any(value.grad_fn for value in op.outputs))
    return not any(finished & _calls_around(op) for op in computing)


def _calls_around(op: Op | None) -> set[Call]:
    calls, call = set(), op.call if op else None
    while call is not None:
        calls.add(call)
        call = call.parent
    return calls


def _is_critic(facts: Facts, join: Op, cut: Cut, within: Pass) -> bool:
    """Whether the layer that takes the value is also trained on data from elsewhere."""
    flow = facts.flow
    made = flow.downstream([cut.result])
    weights = [value.leaf for value in join.sources if value.requires_grad and value not in made]
    owner = next((leaf for leaf in weights if leaf is not None), None)
    if owner is None:
        computed = [value for value in join.sources if value.requires_grad and value not in made]
        owner = next(iter(flow.leaves_below(computed)), None)
    if owner is None or owner in flow.leaves_below([cut.source]):
        return False
    start = within.window_start
    for value in facts.values_of.get(owner, ()):
        for user in flow.users[value]:
            other = user.outputs[0] if user.outputs else None
            if user is join or user.index < start or user.name != join.name or other is None:
                continue
            data = [each for each in user.sources if each.leaf is None or not each.requires_grad]
            real = other.requires_grad and not any(_is_generated(facts, v, cut) for v in data)
            if real and any(other in facts.upstream(p) for p in _same_step(facts, within, cut)):
                return True
    return _is_half_real(facts, join, cut)


def _same_step(facts: Facts, within: Pass, cut: Cut) -> list[Pass]:
    """The pass, and those on real data alone, as a critic's step may be split in two."""
    return [
        each for each in facts.passes if each is within or cut.source not in facts.upstream(each)
    ]


def _is_generated(facts: Facts, value: Value, cut: Cut) -> bool:
    makers = set(facts.flow.leaves_below([cut.source]))
    return any(each.leaf in makers for each in facts.flow.upstream([value]))


def _is_half_real(facts: Facts, join: Op, cut: Cut) -> bool:
    """Whether the value was batched together with real data."""
    for value in join.sources:
        op = value.producer
        if op is not None and op.name == "cat" and len(op.sources) == 2:
            stacked = all(each.shape[1:] == value.shape[1:] for each in op.sources)
            if stacked and sum(_is_generated(facts, each, cut) for each in op.sources) == 1:
                return True
    return False


def _is_target(
    facts: Facts, join: Op, outside: Collection[Value], within: Pass, sure: bool
) -> bool:
    name = base_name(join)
    if not (any(word in name for word in _COMPARISONS) or (sure and name in _PRODUCTS)):
        return False
    if any(value.leaf and value.requires_grad for value in join.sources if value not in outside):
        return False
    upstream = facts.upstream(within)
    later = facts.flow.downstream(join.outputs, upstream.__contains__)
    layers = (value.producer for value in later if value.producer)
    return not any(_has_weights(op.module) and uses_weights(op) for op in layers)


def _has_weights(module: nn.Module | None) -> bool:
    return module is not None and bool(module._parameters)


def uses_weights(op: Op) -> bool:
    return any(value.leaf and value.requires_grad and len(value.shape) > 1 for value in op.sources)


def _has_twin(facts: Facts, leaves: Collection[Leaf]) -> bool:
    """Whether the learning tensors include a set of the same shapes, as for a momentum copy."""
    shapes = Counter(leaf.first.shape for leaf in leaves)
    return shapes <= Counter(leaf.first.shape for leaf in facts.connected)
