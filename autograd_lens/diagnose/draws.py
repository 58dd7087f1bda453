"""Random draws that pass no gradient back to what they were drawn from."""

from __future__ import annotations

import math

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import Cut, is_all_zero
from autograd_lens.diagnose.terms import base_name

_FLAT_NODES = ("NormalBackward", "BernoulliBackward", "PoissonBackward")
_UNIFORM = frozenset({"rand", "rand_like"})
_LEAST_CHANCE = 1e-6


def flat_draws(value: Value) -> list[Cut]:
    """``torch.normal(mean, std)`` stays in the graph, but with a derivative of zero."""
    op = value.producer
    if op is None or not type(value.grad_fn).__name__.startswith(_FLAT_NODES):
        return []
    return [Cut(op, source, value) for source in op.sources if source.requires_grad]


def is_decoded(facts: Facts, draw: Cut, within: Pass) -> bool:
    """Whether a draw goes on into the graph without being scored by its own distribution."""
    flow, upstream = facts.flow, facts.upstream(within)

    def is_plain(value: Value) -> bool:
        alone = draw.result.requires_grad and len(flow.tracked_parents(value)) == 1
        return value in upstream and (alone or not value.requires_grad)

    plain = flow.downstream([draw.result], is_plain)
    users = (op for value in plain for op in flow.users.get(value, ()) if op.outputs)
    joins = [op for op in users if op.outputs[0] in upstream and op.outputs[0] not in plain]
    beside = [v for op in joins for v in op.sources if v.requires_grad and v not in plain]
    makers = set(flow.leaves_below([draw.source]))
    return bool(joins) and makers.isdisjoint(flow.leaves_below(beside))


def is_dropped_by_chance(facts: Facts, mask: Value) -> bool:
    """Whether a mask of zeros is a plausible draw, as stochastic depth makes on a small batch."""
    for value in facts.flow.upstream([mask], is_all_zero):
        keep = _chance_of_one(value)
        if keep is not None and 0 < keep < 1:
            return (1 - keep) ** math.prod(value.shape) > _LEAST_CHANCE
    return False


def is_whole_dropout(op: Op | None) -> bool:
    """Whether a dropout has plausibly dropped each of a few elements."""
    if op is None or base_name(op) != "dropout" or not op.outputs:
        return False
    rate = next((each for each in op.arguments() if isinstance(each, float)), 1.0)
    is_likely = rate < 1 and rate ** math.prod(op.outputs[0].shape) > _LEAST_CHANCE
    return is_likely and is_all_zero(op.outputs[0])


def _chance_of_one(value: Value) -> float | None:
    """For ``bernoulli_(p)``, ``rand() < p`` and ``floor(p + rand())``."""
    op = value.producer
    if op is not None and base_name(op) == "floor":
        op = op.sources[0].producer
        if op is None or base_name(op) not in ("add", "radd"):
            return None
    elif op is None or base_name(op) not in ("bernoulli", "lt", "le", "gt", "ge"):
        return None
    number = next((each for each in op.arguments() if isinstance(each, float)), None)
    if base_name(op) == "bernoulli":
        return number
    drawn = op.sources[0].producer
    if number is None or drawn is None or base_name(drawn) not in _UNIFORM:
        return None
    return 1 - number if base_name(op) in ("gt", "ge") else number
