"""Tells a custom backward that departs from its forward on purpose from one that is wrong."""

from __future__ import annotations

import torch
from torch import Tensor

from autograd_lens.backward.calling.rerun import kept_inputs, rerun
from autograd_lens.backward.checking.records import InputCheck
from autograd_lens.capture.forward.flow import Op

_HALVINGS = 16


def purpose_of(op: Op | None, wrong: list[InputCheck]) -> str:
    """What the backward does, as the rest of a sentence about it. Empty if it looks mistaken."""
    if any(each.flat for each in wrong) or (all(map(_is_partly_flat, wrong)) and _jumps(op)):
        return (
            "sends a gradient where its forward is flat: a surrogate gradient, "
            "as in a straight-through estimator"
        )
    if _is_identity(op):
        return (
            "changes the gradient of a forward that changes nothing, "
            "as gradient reversal, scaling and clipping do on purpose"
        )
    return ""


def _is_partly_flat(checked: InputCheck) -> bool:
    pairs = zip(checked.verdicts, checked.numeric, strict=True)
    return all(numeric == 0 for verdict, numeric in pairs if verdict == "disagrees")


def _jumps(op: Op | None) -> bool:
    """Whether the forward is discontinuous, as a pruning mask is and a rectifier is not."""
    if op is None:
        return False
    inputs = kept_inputs(op)

    def at(share: float) -> Tensor:
        moved = [x.lerp(x.roll(1), share) if x.requires_grad else x for x in inputs]
        return torch.cat([y.detach().flatten() for y in rerun(op, moved).outputs])

    def gap(ends: tuple[tuple[float, Tensor], tuple[float, Tensor]]) -> float:
        return float((ends[0][1] - ends[1][1]).abs().max())

    try:
        ends = whole = (0.0, at(0.0)), (1.0, at(1.0))
        for _ in range(_HALVINGS):
            share = (ends[0][0] + ends[1][0]) / 2
            middle = share, at(share)
            ends = max((ends[0], middle), (middle, ends[1]), key=gap)
        return gap(ends) > 0.02 * gap(whole)
    except Exception:  # The way left the domain of the user's forward.
        return False


def _is_identity(op: Op | None) -> bool:
    if op is None or not op.outputs:
        return False
    given = [(value.shape, value.summary) for value in op.inputs]
    return all(value.summary and (value.shape, value.summary) in given for value in op.outputs)
