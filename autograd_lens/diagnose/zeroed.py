"""Finds the leaves that get no real gradient, and the nodes at which it ends."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.signal import Link, Signal, below


@dataclass(eq=False)
class Stop:
    """Where a real gradient ends: on an edge, or in the sum of those that meet at a node."""

    node: LiveNode
    link: Link | None
    signal: Signal
    leaves: list[Leaf] = field(default_factory=list)
    branch: list[LiveNode] = field(default_factory=list)


def dead_leaves(facts: Facts) -> dict[Leaf, Pass]:
    """The leaves that are in a graph but got nothing real, each with its last pass."""
    found: dict[Leaf, Pass] = {}
    alive: set[Leaf] = set()
    for each in facts.passes:
        signal = facts.signal(each)
        wanted = None if each.wanted is None else {value.leaf for value in each.wanted}
        for node in each.nodes:
            if node.leaf is None or (wanted is not None and node.leaf not in wanted):
                continue
            if node in signal.alive or each.error is not None or each in facts.explained_passes:
                alive.add(node.leaf)
            elif 0 not in node.leaf.first.shape:
                found[node.leaf] = each
    return {leaf: each for leaf, each in found.items() if leaf not in alive}


def stops_of(facts: Facts, dead: dict[Leaf, Pass]) -> list[Stop]:
    """In the order in which the gradient met them."""
    stops = []
    for within in dict.fromkeys(dead.values()):
        signal = facts.signal(within)
        doomed: set[LiveNode] = set()
        for node in reversed(signal.order):
            ends_dead = dead.get(node.leaf) is within if node.leaf else _leads_into(node, doomed)
            if ends_dead and node not in signal.alive:
                doomed.add(node)
        for node in signal.order:
            if node in signal.cancelled and node in doomed:
                stops.append(Stop(node, None, signal))
            elif node in doomed:
                links = signal.arriving.get(node, ())
                stops += [
                    Stop(each.source, each, signal) for each in links if each in signal.dead_ends
                ]
    return stops


def fill(stop: Stop, dead: dict[Leaf, Pass], covered: set[LiveNode]) -> None:
    """Give the stop the nodes behind it, leaving out and adding to those that are covered."""
    start = stop.link.target if stop.link else stop.node
    if start not in covered:
        stop.branch = below([start], avoid=covered)
        covered.update(stop.branch)
    stop.leaves = [node.leaf for node in stop.branch if node.leaf and node.leaf in dead]


def zeroed_on_purpose(facts: Facts) -> list[Leaf]:
    """The leaves that only hang in the graph by a ``0 * x``."""
    dead = dead_leaves(facts)
    covered = {node for each in set(dead.values()) for node in facts.signal(each).alive}
    leaves = []
    for stop in stops_of(facts, dead):
        op = stop.node.op
        factors = op.arguments() if op and stop.node.name.startswith("Mul") else ()
        if any(isinstance(each, int | float) and each == 0 for each in factors):
            fill(stop, dead, covered)
            leaves += stop.leaves
    return leaves


def _leads_into(node: LiveNode, nodes: set[LiveNode]) -> bool:
    return any(target in nodes for target, _ in node.edges) or not nodes.isdisjoint(node.side_edges)
