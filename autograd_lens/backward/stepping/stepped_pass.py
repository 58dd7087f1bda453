"""A backward pass that can pause, go back and be edited."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from torch import Tensor

from autograd_lens.backward.calling.call import Outcome, Tensors, run_node
from autograd_lens.backward.calling.staleness import confirm_unchanged
from autograd_lens.backward.ordering import Start, propagate, total_of
from autograd_lens.backward.stepping.records import Contribution, State
from autograd_lens.capture.backward.nodes import Expected, LiveNode
from autograd_lens.capture.keeping import has_values, summary_of
from autograd_lens.graph.records import Summary


class SteppedPass:
    """Keeps the gradient of every edge that has been computed, so going back costs nothing."""

    def __init__(self, starts: Sequence[Start]) -> None:
        self.order: list[LiveNode] = []
        self._seeds: dict[LiveNode, Tensors] = {}
        self._senders: dict[LiveNode, list[tuple[LiveNode, int, int]]] = defaultdict(list)
        # The order doesn't depend on values, so a pass in which no node sends anything finds it.
        for node, seeds, _ in propagate(starts, lambda n, _: Outcome((None,) * len(n.edges), [])):
            self.order.append(node)
            if any(seed is not None for seed in seeds):
                self._seeds[node] = seeds
            for index, (target, slot) in enumerate(links_of(node)):
                if target is not None:
                    self._senders[target].append((node, index, slot))
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        self.replaced: dict[tuple[LiveNode, int], Tensor] = {}
        self.identities: set[LiveNode] = set()
        self._sent: list[Tensors] = []
        self._summaries: dict[LiveNode, list[Summary | None]] = {}

    @property
    def position(self) -> int:
        """How many nodes have run."""
        return len(self._sent)

    def has_run(self, node: LiveNode) -> bool:
        return self.rank.get(node, len(self.order)) < len(self._sent)

    def state(self, node: LiveNode) -> State:
        if node not in self.rank:
            return "outside"
        if self.has_run(node):
            return "done"
        senders = self._senders.get(node)
        return "waiting" if senders and not self.has_run(senders[-1][0]) else "ready"

    def sent(self, node: LiveNode) -> Tensors:
        """One entry for each of ``links_of(node)``."""
        return self._sent[self.rank[node]]

    def summaries(self, node: LiveNode) -> list[Summary | None]:
        """The statistics of ``sent(node)``."""
        if node not in self._summaries:
            self._summaries[node] = [measured(each) for each in self.sent(node)]
        return self._summaries[node]

    def is_edited(self, node: LiveNode, index: int) -> bool:
        return (node, index) in self.replaced or node in self.identities

    def senders(self, node: LiveNode, slot: int) -> list[tuple[LiveNode, int]]:
        """The edges that meet at one output of a node, in the order that they arrive."""
        return [(source, index) for source, index, to in self._senders.get(node, ()) if to == slot]

    def seed(self, node: LiveNode, slot: int) -> Tensor | None:
        return self._seeds[node][slot] if node in self._seeds else None

    def contributions(self, node: LiveNode, slot: int) -> list[Contribution]:
        seed = self.seed(node, slot)
        parts = [] if seed is None else [Contribution(None, 0, True, seed, False)]
        for source, index in self.senders(node, slot):
            done = self.has_run(source)
            gradient = self.sent(source)[index] if done else None
            parts.append(
                Contribution(source.id, index, done, gradient, self.is_edited(source, index))
            )
        return parts

    def arrived(self, node: LiveNode) -> Tensors:
        """For each output, the sum so far. It adds in the engine's order, for the same bits."""
        totals = list(self._seeds.get(node) or [None] * len(node.expected))
        for source, index, slot in self._senders.get(node, ()):
            if self.has_run(source):
                totals[slot] = total_of((totals[slot], self.sent(source)[index]))
        return tuple(totals)

    def advance(self) -> None:
        """Run the next node. If that raises, nothing has changed."""
        node = self.order[self.position]
        links = links_of(node)
        sent: list[Tensor | None] = [None] * len(links)
        # A node whose results are all replaced need not run: so an edit can bridge one that raises.
        if any(to and (node, index) not in self.replaced for index, (to, _) in enumerate(links)):
            sent = self._identity(node) if node in self.identities else self._run(node)
        self._summaries.pop(node, None)
        self._sent.append(tuple(self.replaced.get((node, i), each) for i, each in enumerate(sent)))

    def go_to(self, position: int) -> None:
        del self._sent[position:]
        while self.position < position:
            self.advance()

    def _run(self, node: LiveNode) -> list[Tensor | None]:
        arrived = self.arrived(node)
        outcome = run_node(node, arrived)
        confirm_unchanged(
            node, lambda given: run_node(node, given).gradients, arrived, outcome.gradients
        )
        beside = [
            total_of(part for leaf, part in outcome.side_gradients if leaf is target.variable)
            for target in node.side_edges
        ]
        return [*outcome.gradients, *beside]

    def _identity(self, node: LiveNode) -> list[Tensor | None]:
        sent: list[Tensor | None] = [None] * len(links_of(node))
        route = identity_route(node)
        assert route is not None
        slot, index, expected = route
        gradient = self.arrived(node)[slot]
        if gradient is not None:
            real = gradient if expected.dtype.is_complex else gradient.real
            sent[index] = real.to(expected.device, expected.dtype)
        return sent


def links_of(node: LiveNode) -> list[tuple[LiveNode | None, int]]:
    """A node's edges, and then those to the parameters inside a reentrant checkpoint."""
    return [*node.edges, *((target, 0) for target in node.side_edges)]


def identity_route(node: LiveNode) -> tuple[int, int, Expected] | None:
    """The first output and the first input of the same shape, and what that input takes."""
    for slot, output in enumerate(node.expected):
        for index, (target, target_slot) in enumerate(node.edges):
            expected = target.expected[target_slot] if target else None
            if output is not None and expected is not None and expected.shape == output.shape:
                return slot, index, expected
    return None


def measured(tensor: Tensor | None) -> Summary | None:
    return summary_of(tensor) if tensor is not None and has_values(tensor) else None
