"""How much the gradient's size changes at each node, leaving out what a model does by design."""

from __future__ import annotations

import math
from collections import Counter

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.diagnose.signal import (
    Link,
    Signal,
    is_norm_scale,
    is_offset,
    is_opaque,
    unreshaped,
)

PRODUCTS = ("Mul", "Mm", "Bmm", "Mv", "Addmm", "Convolution")
_REDUCTIONS = ("Mean", "Sum", "MseLoss", "NllLoss", "L1Loss", "BinaryCrossEntropyWithLogits")
_MOST_USES = 8
"""A layer may be called on a few inputs. One that is called more often is a recurrence."""
_SMALL_WEIGHT = 1e-2
_LEAST_GRADIENT = 1e-7
"""Adam still takes nearly full steps on this."""


def steps_of(signal: Signal) -> tuple[dict[LiveNode, LiveNode], dict[LiveNode, float]]:
    """Each node's strongest sender, and the powers of ten by which the norm changes from there."""
    parents: dict[LiveNode, LiveNode] = {}
    changes: dict[LiveNode, float] = {}
    calls = Counter(node.op.site for node in signal.order if node.op)
    behind_opening: set[LiveNode] = set()
    for node in signal.order:
        real = [each for each in signal.arriving.get(node, ()) if signal.carries(each)]
        if not real or node not in signal.alive:
            continue
        link = max(real, key=lambda each: each.norm)
        source = parents[node] = link.source
        ratio = signal.norms[node] / signal.norms[source]
        chosen = source.op is not None and calls[source.op.site] == 1
        # One small factor soon grows. Several in a row hold each other back.
        opens = ratio < 1 and source not in behind_opening and _is_opening(signal, link)
        if opens or source in behind_opening:
            behind_opening.add(node)
        by_design = (
            opens
            or source.name.startswith(_REDUCTIONS)
            or _is_weighting(source, node, chosen)
            or _is_gain(signal, link)
            or (node.is_leaf and is_opaque(source))
            # A shift or a scale that a later norm all but undoes is left with next to nothing.
            or (ratio < 1 and (is_offset(link) or is_norm_scale(link)))
        )
        changes[node] = math.log10(ratio) if 0 < ratio < math.inf and not by_design else 0.0
    return parents, changes


def _is_weighting(node: LiveNode, target: LiveNode, once: bool) -> bool:
    """Whether the node squares an error or weighs a loss."""
    op = node.op
    if op is not None and once and (op.name == "square" or op.args[1:] == (2,)):
        return node.name.startswith("Pow")  # A squared error is as large as the data.
    if op is None or not node.name.startswith(("Mul", "Div")):
        return False
    others = [value for value in op.sources if value.grad_fn is not target.grad_fn]
    scalar = all(not value.shape for value in op.outputs)
    return once and scalar and not any(value.requires_grad for value in others)


def _is_gain(signal: Signal, link: Link) -> bool:
    """Whether the other factor is a learnt scale for each channel, and not that of a recurrence."""
    node = link.source
    other = node.edges[1 - link.position][0] if node.name.startswith("MulBackward0") else None
    if other is None or link.target.is_leaf or len(signal.arriving[other]) > _MOST_USES:
        return False
    scale = unreshaped(other)
    if scale.leaf is None or len(signal.arriving[scale]) > _MOST_USES:
        return False
    return sum(size > 1 for size in scale.leaf.first.shape) <= 1


def _is_opening(signal: Signal, link: Link) -> bool:
    """Whether the other factor started near zero and gets the gradient that will make it grow."""
    node = link.source
    if not (node.name.startswith(PRODUCTS) or "Norm" in node.name or node.is_custom):
        return False
    return any(
        other in signal.alive
        and signal.norms[other] > max(30 * link.norm, _LEAST_GRADIENT)
        and _has_small_weight(signal, other)
        for other in _factors(node)
        if other is not link.target
    )


def _factors(node: LiveNode) -> list[LiveNode]:
    links = [Link(node, at, target, 0.0) for at, (target, _) in enumerate(node.edges) if target]
    return [each.target for each in links if not is_offset(each)]


def _has_small_weight(signal: Signal, factor: LiveNode, depth: int = 2) -> bool:
    """Whether the factor is a small weight of a layer, or a short product with one."""
    node = unreshaped(factor)
    if node.name.startswith(PRODUCTS):
        return depth > 0 and any(_has_small_weight(signal, x, depth - 1) for x in _factors(node))
    summary = node.values[0].summary if node.leaf and node.values else None
    is_small = summary is not None and max(-summary.min, summary.max) < _SMALL_WEIGHT
    return is_small and node in signal.alive and len(signal.arriving[node]) <= _MOST_USES
