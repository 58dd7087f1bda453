"""Why a node that can pass a gradient passes none on this data."""

from __future__ import annotations

from autograd_lens.diagnose.flow import is_all_zero
from autograd_lens.diagnose.zero_kinds import (
    RECTIFIERS,
    RECURRENT,
    SELECTIONS,
    SQUASHES,
    Cause,
    normalises,
)
from autograd_lens.diagnose.zeroed import Stop
from autograd_lens.graph.records import Summary


def data_cause(stop: Stop, kind: str, call: str) -> Cause:
    op = stop.node.op
    if kind in ("Stack", "Cat") and op is not None and op.name.startswith(RECURRENT):
        return Cause(
            f"the loss uses nothing from one layer or direction of {call}",
            "The final state has a row for each layer and direction: the last layer's is `h[-1]`, "
            "and with both directions also `h[-2]`.",
        )
    if kind in SELECTIONS or kind in ("Maximum", "Minimum", "Max", "Min", "Slice", "Select"):
        return Cause(
            f"{call} selects none of the elements that come this way",
            "Check the mask, the indices or the bounds: with this data they leave everything out.",
        )
    given = _dead_input(stop)
    span = _span(given)
    if kind.startswith("GridSampler") and given and (given.min > 1 or given.max < -1):
        return Cause(
            f"every position that {call} reads lies outside the image{span}",
            "Scale the grid so that the image spans -1 to 1.",
        )
    result = op.outputs[0].summary if op and op.outputs else None
    if "Norm" in kind and normalises(stop.node) and result and result.max - result.min < 1e-4:
        return Cause(
            f"{call} normalises values that are all equal, and gives a constant",
            "Normalise over a dimension along which the values differ, or remove the norm.",
        )
    if kind in SQUASHES and given and max(-given.min, given.max) > 3:
        return Cause(
            f"{call} is saturated on this data{span}",
            "Scale its input down, or give the raw scores to a loss that takes logits, "
            "such as `binary_cross_entropy_with_logits`.",
        )
    if kind in RECTIFIERS:
        return Cause(
            f"{call} is flat for every input that matters here{span}",
            "Check why its input lies in the flat range, or use a smooth stand-in: "
            "`softplus` for `relu`, a scaled `sigmoid` for `clamp`.",
        )
    if op is not None and op.outputs and is_all_zero(op.outputs[0]):
        if kind in ("Prod", "Cumprod") and given and not given.zeros:
            return Cause(f"{call} underflows to zero", "Add logarithms in place of multiplying.")
        if kind == "Prod" and given and given.zeros > 1:
            return Cause(
                f"{call} multiplies several zeros, so no single one makes a difference",
                "Keep the factors above zero, as `softplus` does in place of `clamp` or `relu`.",
            )
        if kind == "Pow" and given and given.state == "zero":
            return Cause(
                f"the input of {call} is exactly zero, where its derivative is zero too",
                "Start away from zero. If the input is a difference, check that its sides differ.",
            )
        if "Loss" in kind and len(op.sources) == 2 and op.sources[1].summary == given:
            return Cause(
                f"the two inputs of {call} are equal",
                "Check that the target is not the prediction itself.",
            )
    return Cause(
        f"the derivative of {call} is zero on this data{span}",
        "The lens cannot tell why: look at this node's inputs and saved values.",
    )


def _dead_input(stop: Stop) -> Summary | None:
    """The statistics of the call's input that gets no gradient."""
    sources = stop.node.op.sources if stop.node.op else []
    target = stop.link.target if stop.link else None
    for value in sources if target else ():
        if target and (
            value.leaf is target.leaf if value.leaf else value.grad_fn is target.grad_fn
        ):
            return value.summary
    return sources[0].summary if len(sources) == 1 else None


def _span(given: Summary | None) -> str:
    if given is None or not given.count:
        return ""
    if given.state == "non-finite":
        return " (its input is not finite)"
    if given.min == given.max:
        return f" (its input is {given.min:.3g})"
    return f" (inputs from {given.min:.3g} to {given.max:.3g})"
