"""Measures the terms of a step's loss: one backward pass for each."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor

from autograd_lens.backward.attribution.gradients import (
    LeafGradients,
    Progress,
    cosines_of,
    leaf_gradients,
    norm_of,
    trained_leaves,
    with_callback,
)
from autograd_lens.backward.attribution.terms import Part, terms_of
from autograd_lens.backward.ordering import Start
from autograd_lens.backward.replay import seeded_starts
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.describe import Description
from autograd_lens.capture.fingerprints import fingerprint_of
from autograd_lens.capture.recording import Recording
from autograd_lens.errors import UnavailableError
from autograd_lens.graph.attribution import Term
from autograd_lens.graph.records import Graph

_UNEXPLAINED_SHARE = 0.05
_HOOKED = (
    "The terms do not add up to the recorded gradient, as when a hook changes it: the lens runs no "
    "hooks."
)


def split_step(passes: Sequence[Pass]) -> list[list[Part]]:
    losses = []
    for each in passes:
        for node, slot, seed in seeded_starts(each):
            if (loss := (node.values or {}).get(slot)) is None:
                raise UnavailableError(
                    "The lens did not see how this loss was computed, so it cannot tell its "
                    "terms. Put the forward pass inside the trace."
                )
            losses.append((loss, seed))
    return terms_of(losses)


def term_starts(description: Description, term: list[Part]) -> list[Start]:
    """Where the term's own backward pass starts. Empty for a term without a graph."""
    boxes = ((description.box_of(p.value), p) for p in term if p.value.requires_grad)
    return [(box, p.value.slot, p.weight) for box, p in boxes if isinstance(box, LiveNode)]


def measure_terms(
    recording: Recording,
    description: Description,
    passes: Sequence[Pass],
    progress: Progress | None,
) -> list[Term]:
    terms, leaves = split_step(passes), trained_leaves(recording, passes)
    gradients = [
        leaf_gradients(term_starts(description, term), leaves)
        for term in with_callback(terms, "measuring terms", progress)
    ]
    norms, cosines = [norm_of(each.values()) for each in gradients], cosines_of(gradients)
    # The passes keep a GradScaler's scale, without which float16 gradients would underflow.
    scale = getattr(recording, "loss_scales", {}).get(passes[0], 1.0)
    is_hooked = _unexplained(gradients, passes, leaves) > _UNEXPLAINED_SHARE * sum(norms)
    total = sum(norms)
    rows = []
    for index, term in enumerate(terms):
        shown = term[-1].shown
        box = description.box_of(shown) if shown.requires_grad else None
        rows.append(
            Term(
                term[-1].name,
                shown.producer.location if shown.producer else None,
                sum(part.weighted_value for part in term) / scale,
                norms[index] / scale,
                norms[index] / total if total else 0.0,
                _by_module(description.graph, gradients[index], scale),
                passes[0].step,
                index,
                tuple(cosines[index]),
                None if box is None else description.ids.get(box),
                _HOOKED * is_hooked,
            )
        )
    return rows


def _unexplained(
    gradients: list[LeafGradients], passes: Sequence[Pass], leaves: set[LiveNode]
) -> float:
    """How far the terms' sum is from what the leaves really got. Fingerprints add up as they do."""
    gaps = []
    for leaf in leaves:
        records = [each.incoming[leaf][0] for each in passes if leaf in each.incoming]
        real = [kept.fingerprint for kept in records if kept is not None]
        ours = [fingerprint_of(each[leaf]) for each in gradients if leaf in each]
        if ours and real and all(real):
            sums = (
                [*map(sum, zip(*(each.projections for each in side if each), strict=True))]
                for side in (real, ours)
            )
            gaps.append(math.dist(*sums))
    return math.hypot(*gaps)


def _by_module(graph: Graph, gradients: LeafGradients, scale: float) -> dict[str, float]:
    members: dict[str, list[Tensor]] = {}
    for leaf, gradient in gradients.items():
        record = graph.nodes[leaf.id]
        members.setdefault(record.module or record.name, []).append(gradient)
    norms = [(name, norm / scale) for name, each in members.items() if (norm := norm_of(each))]
    return dict(sorted(norms, key=lambda pair: -math.inf if math.isnan(pair[1]) else -pair[1]))
