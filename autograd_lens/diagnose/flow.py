"""Questions about the forward data flow, tracked by autograd or not."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from autograd_lens.capture.forward.flow import ALIAS_WRITE, OPTIMIZER_STEP, Leaf, Op, Value
from autograd_lens.capture.recording import Recording

FREEZES = ("requires_grad_", "set_requires_grad")
"""The calls that freeze or unfreeze a tensor."""


@dataclass(frozen=True, slots=True)
class Cut:
    """``op`` used the numbers of ``source``, and its result does not lead back there."""

    op: Op
    source: Value
    result: Value
    reentry: Op | None = None
    """For a trip outside torch, which ``op`` began: the call that took the value back in."""


class Flow:
    def __init__(self, recording: Recording) -> None:
        self.ops = [op for op in recording.ops if op.enclosing is None]
        self.trips: dict[Value, list[tuple[Op, Op]]] = {}
        """For a value made outside torch: the calls by which its numbers left and came back."""
        self.users: dict[Value, list[Op]] = {}
        self.overlooked = _overlooked(recording)
        self._returns: dict[Op, list[Value]] = {}
        for op in self.ops:
            for value in sources_of(op):
                self.users.setdefault(value, []).append(op)

    def add_trip(self, escape: Op, reentry: Op, results: Iterable[Value]) -> None:
        for value in results:
            self.trips.setdefault(value, []).append((escape, reentry))
            self._returns.setdefault(escape, []).append(value)

    def parents(self, value: Value) -> list[Value]:
        op = value.producer
        found = [] if op is None else sources_of(op)
        if op is not None and op.name == OPTIMIZER_STEP:
            found = []
        trips = self.trips.get(value)
        return [*found, *(escape.inputs[0] for escape, _ in trips)] if trips else found

    def children(self, value: Value) -> Iterator[Value]:
        for op in self.users.get(value, ()):
            yield from op.outputs
            yield from self._returns.get(op, ())

    def upstream(
        self, starts: Iterable[Value], enter: Callable[[Value], bool] | None = None
    ) -> dict[Value, Value | None]:
        """All that the starts were computed from, each with its next value on a shortest way."""
        return _search(starts, self.parents, enter)

    def downstream(
        self, starts: Iterable[Value], enter: Callable[[Value], bool] | None = None
    ) -> dict[Value, Value | None]:
        return _search(starts, self.children, enter)

    def cuts_into(self, value: Value) -> Iterator[Cut]:
        op = value.producer
        if op is not None and op.name not in (OPTIMIZER_STEP, ALIAS_WRITE):
            for source in sources_of(op):
                same = source.leaf is not None and source.leaf is value.leaf
                captured = source.leaf in self.overlooked and source not in op.inputs
                if (
                    source.requires_grad
                    and not same
                    and (captured or not is_tracked(source, value))
                ):
                    yield Cut(op, source, value)
        for escape, reentry in self.trips.get(value, ()):
            if escape.inputs[0].requires_grad:
                yield Cut(escape, escape.inputs[0], value, reentry)

    def tracked_parents(self, value: Value) -> list[Value]:
        if value.producer is None or value.leaf is not None or not value.requires_grad:
            return []
        return [each for each in sources_of(value.producer) if is_tracked(each, value)]

    def tracked_upstream(self, starts: Iterable[Value]) -> dict[Value, Value | None]:
        return _search(starts, self.tracked_parents, None)

    def leaves_below(self, starts: Iterable[Value]) -> list[Leaf]:
        """The leaves that a gradient arriving at the starts would reach."""

        def parents(value: Value) -> list[Value]:
            return self.parents(value)[:1] if is_phantom(value) else self.tracked_parents(value)

        below = _search(starts, parents, None)
        found = (value.leaf for value in below if value.requires_grad and not is_phantom(value))
        return [leaf for leaf in dict.fromkeys(found) if leaf is not None]


def _overlooked(recording: Recording) -> set[Leaf]:
    """Leaves that a custom Function used without being given them, and sent nothing."""
    found = {
        target.leaf
        for each in recording.passes
        if each.wanted is None
        for node in each.outgoing
        for target in node.side_edges
        if target.leaf and not target.leaf.reached and node.name != "CheckpointFunctionBackward"
    }
    if not found:
        return found
    return found - {node.leaf for each in recording.passes for node in each.incoming}


def sources_of(op: Op) -> list[Value]:
    if op.setting is not None and op.setting.captured:
        return [*op.sources, *(value for _, value in op.setting.captured.values())]
    return op.sources


def is_tracked(source: Value, result: Value) -> bool:
    """Whether autograd knows that ``result`` comes from ``source``, one of its call's inputs."""
    if not (source.requires_grad and result.requires_grad):
        return False
    if result.leaf is not None:
        return result.leaf is source.leaf
    op = result.producer
    if op is None or op.switch is None or op.name == ALIAS_WRITE:
        return True
    return source in op.written


def is_phantom(value: Value) -> bool:
    """Whether the value is a view made with gradients off, which torch passes off as a leaf."""
    op = value.producer
    if op is None or op.switch is None or value.leaf is None or not op.sources:
        return False
    base = op.sources[0]
    return base.requires_grad and base.memory is value.memory and base.leaf is not value.leaf


def way_from(value: Value, links: dict[Value, Value | None]) -> list[Value]:
    """The values from ``value`` to the start of the search that made ``links``."""
    way = [value]
    while (following := links[way[-1]]) is not None:
        way.append(following)
    return way


def is_all_zero(value: Value) -> bool:
    summary = value.summary
    return summary is not None and summary.state == "zero"


def _search(
    starts: Iterable[Value],
    neighbours: Callable[[Value], Iterable[Value]],
    enter: Callable[[Value], bool] | None,
) -> dict[Value, Value | None]:
    found: dict[Value, Value | None] = dict.fromkeys(starts)
    waiting = deque(found)
    while waiting:
        value = waiting.popleft()
        for other in neighbours(value):
            if other not in found and (enter is None or enter(other)):
                found[other] = value
                waiting.append(other)
    return found
