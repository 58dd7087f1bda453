"""Where in one backward pass the gradient is real, and where it is zero or rounding noise."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lens.backward.calling.call import call_node
from autograd_lens.backward.replay import gradients_of
from autograd_lens.capture.backward.nodes import Gradients, LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.keeping import copies_of, is_whole, summary_of
from autograd_lens.diagnose.attention import has_one_key
from autograd_lens.errors import LensError

_MOST_PROBES = 32
RESHAPES = ("View", "Unsqueeze", "Expand", "Reshape", "UnsafeView", "ToCopy", "TBackward")
NORMS = ("BatchNorm", "LayerNorm", "GroupNorm")
_BIAS_POSITIONS = {"Addmm": 0, "Convolution": 2}
_NOISE = {torch.float32: 2e-5, torch.complex64: 2e-5, torch.float64: 1e-13}
"""What is left, relative to the terms, of a sum that is zero on paper."""


class Link(NamedTuple):
    """An edge of the backward graph, with the norm of the gradient on it."""

    source: LiveNode
    position: int
    target: LiveNode
    norm: float


class Signal:
    def __init__(self, within: Pass) -> None:
        self.within = within
        self.order = in_backward_order(within.nodes)
        self.arriving: dict[LiveNode, list[Link]] = {}
        self.norms: dict[LiveNode, float] = {}
        self.alive: set[LiveNode] = set()
        """The nodes that got a real gradient."""
        self.dead_ends: dict[Link, bool] = {}
        """Edges on which a live node sent nothing real, and whether terms cancelled there."""
        self.cancelled: set[LiveNode] = set()
        """Nodes at which real gradients added up to nothing, or a hook removed them."""
        self._probes = 0
        roots = {node for node, _ in within.roots}
        for node in self.order:
            real = [link.norm for link in self.arriving.get(node, ()) if self.carries(link)]
            known = node in within.incoming
            norm = norm_of(within.incoming[node]) if known else max(real, default=math.inf)
            self.norms[node] = norm
            if node in roots or real:
                small = len(real) > 1 and norm <= _noise(node) * max(real) < math.inf
                lost = self.arriving.get(node, ()) if known and not norm else ()
                if hidden := [each for each in lost if is_opaque(each.source)]:
                    self.dead_ends.update({e: False for e in hidden if e.source in self.alive})
                elif small or (real and known and not norm):
                    self.cancelled.add(node)
                elif norm:
                    self.alive.add(node)
            self._send(node)

    def carries(self, link: Link) -> bool:
        return link.source in self.alive and link not in self.dead_ends

    def _send(self, node: LiveNode) -> None:
        sent = self.within.outgoing.get(node)
        for position, (target, _) in enumerate(node.edges):
            if target is None:
                continue
            # Nothing is known of a node that did not run, so it gets the benefit of the doubt.
            norm = math.inf if sent is None else norm_of(sent[position : position + 1])
            link = Link(node, position, target, norm)
            self.arriving.setdefault(target, []).append(link)
            if node in self.alive and norm <= 2e-5 * self.norms[node] < math.inf:
                cancelled = self._has_cancelled(link)
                if cancelled or not norm:
                    self.dead_ends[link] = cancelled
            elif node in self.alive and not norm:
                self.dead_ends[link] = False
        for target in node.side_edges:
            self.arriving.setdefault(target, []).append(Link(node, -1, target, math.inf))

    def _has_cancelled(self, link: Link) -> bool:
        node, noise = link.source, _noise(link.target)
        if link.norm > noise * self.norms[node]:
            return False
        if is_offset(link) or (link.position < 2 and has_one_key(node)):
            return True
        if self._probes >= _MOST_PROBES or node.is_custom:
            return False
        self._probes += 1
        arrived = self.within.incoming.get(node, ())
        cancels = self._grows_when_scrambled(link, copies_of(arrived))
        if cancels and link.norm and not is_whole(arrived) and not is_norm_scale(link):
            # Evenly spread numbers mislead where the real ones are huge in places that don't count.
            try:
                return self._grows_when_scrambled(link, gradients_of(self.within, node)[0])
            except (LensError, RuntimeError):
                return False
        return cancels

    def _grows_when_scrambled(self, link: Link, real: Iterable[Tensor | None]) -> bool:
        """Random signs undo a cancellation, and change nothing where the node is flat."""
        node, noise = link.source, _noise(link.target)
        probes = random_gradients(node, self.norms[node])
        arrived = zip(self.within.incoming.get(node, ()), real, strict=False)
        for slot, (kept, gradient) in enumerate(arrived):
            probe = probes[slot]
            if kept is None:
                probes[slot] = None
            elif probe is not None and gradient is not None and not gradient.is_sparse:
                probes[slot] = gradient * probe / probe.abs().mean()
        answer = respond(node, probes)[link.position]
        return answer is not None and link.norm < noise * summary_of(answer).norm


def is_opaque(node: LiveNode) -> bool:
    """Whether the node stands for a whole region, whose inside the lens cannot see."""
    return bool(node.side_edges) or node.name.startswith(("CompiledFunction", "CheckpointFunction"))


def is_offset(link: Link) -> bool:
    """Whether the edge leads to a bias: a leaf that is broadcast and added."""
    kind = link.source.stem
    if not link.target.is_leaf:
        return False
    if kind in ("Add", "Sub"):
        return count_of(link.target) < count_of(link.source)
    return link.position == (2 if kind.endswith(NORMS) else _BIAS_POSITIONS.get(kind))


def is_norm_scale(link: Link) -> bool:
    """Whether the edge leads to the weight of a norm layer."""
    kind = link.source.stem
    is_norm = kind.endswith(NORMS) or kind.startswith("WeightNorm")
    return link.target.is_leaf and link.position == 1 and is_norm


def unreshaped(node: LiveNode) -> LiveNode:
    """The node of the tensor that this one is merely a view or a cast of."""
    while node.name.startswith(RESHAPES) and node.edges[0][0] is not None:
        node = node.edges[0][0]
    return node


def count_of(node: LiveNode) -> int:
    return sum(math.prod(each.shape) for each in node.expected if each is not None)


def norm_of(gradients: Gradients) -> float:
    """Infinite for a gradient that is not finite or cannot be read."""
    total = 0.0
    for kept in gradients:
        if kept is not None:
            summary = kept.summary
            if summary is None or summary.nans or summary.infs:
                return math.inf
            if summary.zeros < summary.count:
                total = math.hypot(total, summary.norm or math.ulp(0.0))
    return total


def random_gradients(node: LiveNode, norm: float = 1.0) -> list[Tensor | None]:
    generator = torch.Generator().manual_seed(0)
    found: list[Tensor | None] = []
    for each in node.expected:
        if each is None:
            found.append(None)
            continue
        drawn = torch.randn(each.shape, generator=generator, device="cpu", dtype=torch.float32)
        found.append((drawn * (norm / (float(drawn.norm()) or 1))).to(each.device, each.dtype))
    return found


def respond(node: LiveNode, gradients: list[Tensor | None]) -> tuple[Tensor | None, ...]:
    """What the node would send for these gradients; nothing if it cannot be called."""
    try:
        return tuple(call_node(node, tuple(gradients)))
    except (LensError, RuntimeError):
        return (None,) * len(node.edges)


def below(starts: Iterable[LiveNode], avoid: set[LiveNode] | None = None) -> list[LiveNode]:
    found = dict.fromkeys(node for node in starts if not avoid or node not in avoid)
    waiting = list(found)
    while waiting:
        for target in waiting.pop().targets:
            if target not in found and not (avoid and target in avoid):
                found[target] = None
                waiting.append(target)
    return list(found)


def in_backward_order(nodes: list[LiveNode]) -> list[LiveNode]:
    waiting_for = dict.fromkeys(nodes, 0)
    for node in nodes:
        for target in node.targets:
            waiting_for[target] = waiting_for.get(target, 0) + 1
    order = [node for node in nodes if not waiting_for[node]]
    for node in order:
        for target in node.targets:
            waiting_for[target] -= 1
            if not waiting_for[target]:
                order.append(target)
    return order


def _noise(node: LiveNode) -> float:
    return _NOISE.get(next((each.dtype for each in node.expected if each), torch.float32), 0.0)
