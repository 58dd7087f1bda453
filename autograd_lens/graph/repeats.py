"""Finding the parts of a sequence that repeat, in time proportional to its length."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

_CANDIDATES = 24
"""How many later occurrences of a token are tried as the start of the next repetition."""
_EFFORT = 400
"""Comparisons allowed for each token, which bounds the search on any input."""
_FEWEST_UNEVEN = 6


class Run(NamedTuple):
    """``tokens[start:stop]`` has the given period. It may end in part of a repetition."""

    start: int
    stop: int
    period: int

    @property
    def repetitions(self) -> int:
        return (self.stop - self.start) // self.period


def periodic_runs(tokens: Sequence[int]) -> Iterator[Run]:
    """Disjoint runs of two or more repetitions, left to right, each the longest found there."""
    length = len(tokens)
    following = [length] * length
    latest: dict[int, int] = {}
    for index in range(length - 1, -1, -1):
        following[index] = latest.get(tokens[index], length)
        latest[tokens[index]] = index

    effort = _EFFORT * length
    start = 0
    while start < length and effort > 0:
        best = Run(start, start, 1)
        other = following[start]
        for _ in range(_CANDIDATES):
            period = other - start
            if other + period > length or best.stop == length:
                break
            # Inside a run, a multiple of its period ends where the run does.
            if other + best.period > best.stop or period % best.period:
                stop = other
                while stop < length and tokens[stop] == tokens[stop - period]:
                    stop += 1
                effort -= stop - other + 1
                if stop - start >= 2 * period and stop > best.stop:
                    best = Run(start, stop, period)
            other = following[other]
        if best.stop > start:
            yield best
        start = max(best.stop, start + 1)


def uneven_loop(lines: Sequence[Hashable | None]) -> list[int]:
    """Bounds of the iterations of a loop whose body takes different branches; empty without one.

    An iteration starts each time that control comes back to the first much-visited source line.
    """
    arrivals = [
        index
        for index, line in enumerate(lines)
        if line is not None and (index == 0 or line != lines[index - 1])
    ]
    visits = Counter(lines[index] for index in arrivals)
    head = next((line for line, count in visits.items() if count >= _FEWEST_UNEVEN), None)
    if head is None:
        return []
    bounds = [index for index in arrivals if lines[index] == head]
    body = set(lines[bounds[0] : bounds[-1]])
    stop = bounds[-1]
    while stop < len(lines) and lines[stop] in body:
        stop += 1
    return [*bounds, stop]
