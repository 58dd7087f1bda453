"""The size of the gradient at a node, a group or a bundle of edges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from autograd_lens.graph.outline import Outline
from autograd_lens.graph.records import Edge, GradientState, Summary
from autograd_lens.graph.view import GradientSize


def joint_size(gradients: Iterable[Summary | None]) -> GradientSize:
    """The size that the gradients would have as one vector."""
    present = [gradient for gradient in gradients if gradient is not None]
    if not present:
        return GradientSize()
    nans = sum(gradient.nans for gradient in present)
    infs = sum(gradient.infs for gradient in present)
    norms = [gradient.norm for gradient in present if not math.isnan(gradient.norm)]
    state: GradientState = "ok"
    if nans or infs:
        state = "non-finite"
    elif all(gradient.state == "zero" for gradient in present):
        state = "zero"
    negative = len(present) == present[0].count == 1 and present[0].min < 0
    return GradientSize(math.hypot(*norms) if norms else None, state, nans, infs, negative)


def largest_size(edges: Sequence[Edge]) -> GradientSize:
    gradients = (edge.gradient for edge in edges if edge.gradient is not None)
    largest = joint_size([max(gradients, key=_prominence, default=None)])
    return replace(largest, negative=False) if len(edges) > 1 else largest


def span_size(outline: Outline, start: int, stop: int) -> GradientSize:
    """The gradient of those results of ``sequence[start:stop]`` that are used outside it."""
    nodes, last_use = outline.graph.nodes, outline.last_use
    return joint_size(
        gradient
        for node in outline.sequence[start:stop]
        if not start <= last_use[node] < stop
        for gradient in nodes[node].incoming
    )


def _prominence(gradient: Summary) -> tuple[bool, bool, float]:
    return gradient.nans > 0, gradient.infs > 0, gradient.norm if gradient.norm > 0 else 0.0
