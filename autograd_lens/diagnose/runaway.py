"""Notices that training itself runs away: the gradient grows from step to step."""

from __future__ import annotations

from typing import NamedTuple

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import OPTIMIZER_STEP
from autograd_lens.diagnose.facts import Facts
from autograd_lens.graph.findings import Place

HUGE = 1e4
RUNAWAY_FIX = "Lower the learning rate, or normalise the data."


class Runaway(NamedTuple):
    growth: str
    """As in "the gradient's norm grows from 4 to 9e+37 over 5 steps of training"."""
    updates: list[Place | None]


def runaway_until(facts: Facts, within: Pass) -> Runaway | None:
    norms = [
        each.norm
        for each in facts.recording.steps
        if each.location == within.location and each.step <= within.step and each.state == "ok"
    ]
    if len(norms) < 2 or within.step < 2 or norms[-1] <= max(1e6 * norms[0], HUGE):
        return None
    updates = [op for op in facts.flow.ops if any(value.leaf for value in op.written)]
    step = next((op for op in updates if op.name == OPTIMIZER_STEP), None)
    return Runaway(
        f"the gradient's norm grows from {norms[0]:.2g} to {norms[-1]:.2g} "
        f"over {len(norms)} steps of training",
        facts.at(step or (updates[-1] if updates else None), "updated here"),
    )
