"""Finds the slices of a tensor that get no gradient while the rest of it does."""

from __future__ import annotations

import torch
from torch import Tensor

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import Cut
from autograd_lens.diagnose.signal import respond

_SLICING = ("Slice", "Select", "Split", "Unbind", "Narrow")
_LAYERS = ("Addmm", "Mm", "Convolution")
_MOST_STEPS = 12


def lost_part(facts: Facts, cut: Cut, within: Pass) -> list[Leaf]:
    """The leaves of which only the cut value's way would have reached some elements."""
    node, slot = facts.node_of(cut.source), cut.source.slot
    way: list[tuple[LiveNode, int]] = []
    while node is not None and len(way) < _MOST_STEPS:
        way.append((node, slot))
        targets = [(target, at) for target, at in node.edges if target is not None]
        if len(targets) != 1 or node.name.startswith(_LAYERS):
            break
        node, slot = targets[0]
    if not any(each.name.startswith(_SLICING) for each, _ in way):
        return []
    gradient = torch.ones(cut.source.shape, dtype=cut.source.dtype, device=cut.source.device)
    for node, slot in way:
        given: list[Tensor | None] = [None] * len(node.expected)
        given[slot] = gradient
        if node.is_leaf:
            return [node.leaf] if node.leaf and _misses(facts, node, gradient) else []
        sent = respond(node, given)
        reached = [
            (t, g) for (t, _), g in zip(node.edges, sent, strict=True) if t and g is not None
        ]
        if node.name.startswith(_LAYERS):
            return [t.leaf for t, g in reached if t.leaf and _misses(facts, t, g)]
        if not reached:
            break
        gradient = reached[0][1]
    return []


def _misses(facts: Facts, leaf: LiveNode, wanted: Tensor) -> bool:
    """Whether no pass brought anything to the elements at which ``wanted`` is not zero."""
    arrived = [each.incoming[leaf][0] for each in facts.passes if leaf in each.incoming]
    copies = [kept.copy for kept in arrived if kept is not None]
    if not copies or not wanted.any():
        return False
    return all(
        copy is not None and not copy.is_sparse and not copy[wanted != 0].any() for copy in copies
    )
