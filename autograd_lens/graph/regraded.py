"""A graph with other gradients than the recorded ones, such as those of one term of the loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from autograd_lens.graph.records import Graph, NodeRecord, Summary

Summaries = Sequence[Summary | None]


def with_gradients(graph: Graph, gradients: Mapping[int, tuple[Summaries, Summaries]]) -> Graph:
    """A copy in which only the given nodes have gradients.

    By node id, ``gradients`` has what arrived for each output, and what left along each of
    ``inputs`` and then of the tracked ``side_inputs``.
    """
    nodes = [_regraded(node, *gradients.get(node.id, ((), ()))) for node in graph.nodes]
    return replace(graph, nodes=nodes)


def _regraded(node: NodeRecord, incoming: Summaries, sent: Summaries) -> NodeRecord:
    remaining = iter(sent)
    inputs = tuple(replace(edge, gradient=next(remaining, None)) for edge in node.inputs)
    side_inputs = tuple(
        replace(edge, gradient=next(remaining, None)) if edge.tracked else edge
        for edge in node.side_inputs
    )
    return replace(node, incoming=tuple(incoming), inputs=inputs, side_inputs=side_inputs)
