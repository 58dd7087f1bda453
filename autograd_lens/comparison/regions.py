"""Divides two aligned runs into regions that can be judged one at a time.

A region is a pair of calls, or else what the two runs do differently between paired tensors:
``h * h.sigmoid()`` on one side and ``silu(h)`` on the other, or one side's extra ``detach``.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from autograd_lens.comparison.alignment import Alignment
from autograd_lens.comparison.run import COMPILED, SIDES, Pair

_MOST_UNPAIRINGS = 24
_MOST_OVERLAP = 8


@dataclass(eq=False, slots=True)
class Region:
    calls: tuple[list[int], list[int]]
    inputs: list[Pair]
    outputs: list[Pair]
    own: tuple[list[int], list[int]]
    """The weights and inputs that it uses which have no partner."""
    is_paired: bool = False
    """It is one call on each side, and they are partners."""
    is_balanced: bool = True
    """Both sides use all the inputs."""

    @property
    def position(self) -> tuple[int, int]:
        """Orders regions as b ran them."""
        return max((b, a) for a, b in self.outputs)

    @property
    def size(self) -> int:
        return max(map(len, self.calls))


class Regions:
    """All regions that lead to the losses."""

    def __init__(self, alignment: Alignment) -> None:
        self.alignment, self.runs = alignment, alignment.runs
        self.maker: dict[Pair, Region] = {}
        self.users: dict[Pair, list[Region]] = {}
        if not self._divide(_MOST_OVERLAP * sum(len(run.calls) + 1 for run in self.runs)):
            # One long unpaired chain lies behind many links, as a respelled cell's state does.
            links = [it for pair in alignment.calls[0].items() for it in alignment.links(pair)]
            links = [it for it in dict.fromkeys(links + alignment.losses) if not self.is_pair(it)]
            self.maker = dict.fromkeys(links, self._enclose(links))
            self.users = {}
            self._divide(0)
        self.in_order = sorted(dict.fromkeys(self.maker.values()), key=lambda each: each.position)

    def is_pair(self, link: Pair) -> bool:
        return self.alignment.is_pair(link)

    def is_same_call(self, region: Region) -> bool:
        """Whether both sides make one and the same call, which computes the same by definition."""
        a, b = self.runs
        if not (region.is_paired and a.flow.has_values and b.flow.has_values):
            return False
        [first], [second] = region.calls
        x, y = a.calls[first], b.calls[second]
        if (x.name, x.arguments, x.grad_enabled) != (y.name, y.arguments, y.grad_enabled):
            return False
        if x.kind == "custom" or x.name == COMPILED:
            return a.function(first) is b.function(second) is not None
        return x.kind == y.kind

    def downstream(self, start: Region) -> Iterator[Region]:
        """The regions that depend on ``start``, the earliest first."""
        seen, waiting = {start}, [(start.position, 0, start)]
        while waiting:
            region = heapq.heappop(waiting)[2]
            if region is not start:
                yield region
            for user in (it for output in region.outputs for it in self.users.get(output, ())):
                if user not in seen:
                    seen.add(user)
                    heapq.heappush(waiting, (user.position, len(seen), user))

    def merged(self, parts: list[Region]) -> tuple[Region, set[Region]]:
        """One region of several, and all its parts: the unpaired ones that feed them join too."""
        fed = [it for part in parts for it in part.inputs if not self.is_pair(it)]
        members = dict.fromkeys(parts + [self.maker[link] for link in fed])
        made = dict.fromkeys(each for part in members for each in part.outputs)
        inputs = dict.fromkeys(it for part in members for it in part.inputs if it not in made)
        outputs = [
            each
            for each in made
            if each in self.alignment.losses
            or self.runs[1].tensors[each[1]].role == "statistic"
            or any(user not in members for user in self.users.get(each, ()))
        ]
        a, b = (sorted({it for part in members for it in part.calls[side]}) for side in SIDES)
        own_a, own_b = (sorted({it for part in members for it in part.own[s]}) for s in SIDES)
        region = Region((a, b), list(inputs), outputs, (own_a, own_b))
        region.is_balanced = all(part.is_balanced for part in members)
        return region, set(members)

    def _divide(self, most_calls: int) -> bool:
        """Work back from the losses. Gives up once the regions hold more than ``most_calls``."""
        waiting, met, calls = list(self.alignment.losses), set(), 0
        while waiting:
            link = waiting.pop()
            region = self.maker.get(link) or self._region_of(link)
            if region is None or region in met:
                continue
            met.add(region)
            calls += sum(map(len, region.calls))
            if 0 < most_calls < calls:
                return False
            self.maker.update(dict.fromkeys(region.outputs, region))
            for each in dict.fromkeys(region.inputs):
                self.users.setdefault(each, []).append(region)
                waiting.append(each)
        return True

    def _region_of(self, link: Pair) -> Region | None:
        a, b = self.runs
        if not self.is_pair(link):
            return self._enclose([link])
        if link[0] not in a.producer:
            return None
        first, second = a.producer[link[0]], b.producer[link[1]]
        outputs = list(zip(a.calls[first].outputs, b.calls[second].outputs, strict=True))
        inputs = self.alignment.links((first, second))
        return Region(([first], [second]), inputs, outputs, ([], []), is_paired=True)

    def _enclose(self, links: list[Pair]) -> Region:
        """All between ``links`` and the paired tensors that they were computed from."""
        edge = _Edge(self.alignment)
        for side in SIDES:
            edge.extend(side, [link[side] for link in links])
        plain = edge.region(links)
        # One side may start from a tensor that the other computes anew: look a little further back.
        for _ in range(_MOST_UNPAIRINGS):
            if not edge.one_sided:
                return edge.region(links)
            if not edge.unpair_latest():
                break
        return plain


class _Edge:
    """Walks back from some tensors on both sides, as far as paired ones."""

    def __init__(self, alignment: Alignment) -> None:
        self._alignment = alignment
        self._calls: tuple[set[int], set[int]] = (set(), set())
        self._own: tuple[set[int], set[int]] = (set(), set())
        self._reached: tuple[set[Pair], set[Pair]] = (set(), set())

    @property
    def one_sided(self) -> set[Pair]:
        return self._reached[0] ^ self._reached[1]

    def extend(self, side: int, tensors: Iterable[int]) -> None:
        run, partners = self._alignment.runs[side], self._alignment.tensors[side]
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            call = run.producer.get(tensor)
            if call in self._calls[side]:
                continue
            if tensor in partners:
                partner = partners[tensor]
                self._reached[side].add((partner, tensor) if side else (tensor, partner))
            elif call is None:
                self._own[side].add(tensor)
            else:
                self._calls[side].add(call)
                waiting += run.inputs[call]

    def unpair_latest(self) -> bool:
        runs = self._alignment.runs
        computed = [pair for pair in self.one_sided if pair[0] in runs[0].producer]
        if not computed:
            return False
        pair = max(computed)
        side = int(pair in self._reached[1])
        call = runs[side].producer[pair[side]]
        self._reached[side].remove(pair)
        self._calls[side].add(call)
        self.extend(side, runs[side].inputs[call])
        return True

    def region(self, outputs: list[Pair]) -> Region:
        calls = sorted(self._calls[0]), sorted(self._calls[1])
        own = sorted(self._own[0]), sorted(self._own[1])
        inputs = sorted(self._reached[0] | self._reached[1])
        return Region(calls, inputs, outputs, own, is_balanced=not self.one_sided)
