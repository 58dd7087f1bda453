"""Derivatives without a graph that stand in an equation beside the model's own output."""

from __future__ import annotations

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import Cut
from autograd_lens.diagnose.intent import is_explicit
from autograd_lens.diagnose.terms import SUMS, base_name


def is_in_residual(facts: Facts, cut: Cut, within: Pass) -> bool:
    """Whether a model's derivative by its input is added to, or compared with, its live output.

    A derivative that perturbs an input, takes an inner step or weighs a term is meant as a
    constant: those go back into the model, or are only multiplied.
    """
    if cut.op.name != "grad" or not cut.result.shape:
        return False
    flow, upstream = facts.flow, facts.upstream(within)
    inner = next((each for each in facts.passes if each.op is cut.op), None)
    if inner is None or cut.source not in inner.losses:
        return False
    inputs = set(flow.leaves_below(inner.wanted or ()))
    weights = set(flow.leaves_below([cut.source])) - inputs
    if any(leaf.module or facts.is_optimized(leaf) for leaf in inputs) or not weights:
        return False
    constant = flow.downstream([cut.result], lambda v: v in upstream and not v.requires_grad)
    if any(v.producer and is_explicit(Cut(v.producer, v, v)) for v in constant):
        return False
    later = flow.downstream([cut.result], upstream.__contains__)
    if any(parent.leaf in weights for value in later for parent in flow.parents(value)):
        return False
    joins = {op for value in constant for op in flow.users.get(value, ())}
    return any(
        (base_name(op) in SUMS or base_name(op).endswith("_loss"))
        and any(value in upstream for value in op.outputs)
        and not weights.isdisjoint(flow.leaves_below(v for v in op.sources if v.requires_grad))
        for op in joins
    )
