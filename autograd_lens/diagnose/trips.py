"""Infers which values left torch, as Python numbers or arrays, and came back."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any

import torch

from autograd_lens.capture.forward.flow import ARRAY, Op, Value
from autograd_lens.diagnose.flow import Flow

_RECENT = 48
_FUNCTIONS: tuple[Callable[[float], float], ...] = (
    *(math.cos, math.sin, math.tan, math.exp, math.log, math.sqrt, math.tanh, math.radians),
    lambda x: 1 - x,
    lambda x: 1 / x,
    lambda x: x * x,
    lambda x: math.exp(-x),
    lambda x: 1 / (1 + math.exp(-x)),
)


class Evidence(IntEnum):
    NONE = 0
    LATER = 1
    """Something that may have been made from it entered torch later."""
    SAME_CALL = 2
    SIMILAR = 3
    SAME_LINE = 4
    DERIVED = 5
    EQUAL = 6


class Trips:
    """Adds to the flow the trips that the numbers prove, and guesses others when asked."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.escapes = [op for op in flow.ops if op.escaped is not None and op.inputs]
        self._indices = [op.index for op in self.escapes]
        self._entries: list[tuple[Op, list[Value], list[Any]]] = []
        if not self.escapes:
            return
        seen: set[Value] = set()
        lines = {op.location for op in self.escapes}
        for op in flow.ops:
            strangers = [v for v in op.inputs if v.producer is None and v not in seen]
            seen.update(strangers)
            if op.index > self._indices[0]:
                self._entries += [(op, [v], [v, *_sample(v)]) for v in strangers if v.leaf is None]
                if op.outputs and (things := list(_outside_things(op, op.location in lines))):
                    self._entries.append((op, op.outputs, things))
        for op, results, things in self._entries:
            if op.location not in lines and all(map(_is_plain, things)):
                continue
            evidence, escape = self._best(op, things, None)
            if escape is not None and evidence >= Evidence.SAME_LINE:
                flow.add_trip(escape, op, results)

    def guess(
        self, suspects: Container[Op] | None, into: Container[Value], least: Evidence
    ) -> bool:
        """Add the likeliest trip from one of the suspects to one of the values."""
        found: list[tuple[Evidence, Op, Op, list[Value]]] = []
        for op, results, things in self._entries:
            if any(value in into for value in results):
                evidence, escape = self._best(op, things, suspects)
                if escape is not None and evidence >= least:
                    found.append((evidence, escape, op, results))
        if found:
            _, escape, op, results = max(found, key=lambda each: (each[0], each[1].index))
            self._flow.add_trip(escape, op, results)
        return bool(found)

    def _best(
        self, op: Op, things: list[Any], suspects: Container[Op] | None
    ) -> tuple[Evidence, Op | None]:
        end = bisect_left(self._indices, op.index)
        recent = self.escapes[max(0, end - _RECENT) : end]
        totals: dict[Any, float] = {}
        best: tuple[Evidence, Op | None] = (Evidence.NONE, None)
        for escape in recent:
            if type(escape.escaped) is float:
                totals[escape.site] = totals.get(escape.site, 0.0) + escape.escaped
        # Of the many times that one line of a loop let a value out, the last stands for all.
        for escape in sorted({each.site: each for each in recent}.values(), key=lambda e: e.index):
            if suspects is None or escape in suspects:
                evidence = _evidence(escape, op, things, totals.get(escape.site))
                if suspects is not None and _is_round_trip(escape, op, things):
                    evidence = max(evidence, Evidence.SIMILAR)
                if evidence and evidence >= best[0]:
                    best = (evidence, escape)
        return best


def _is_plain(thing: Any) -> bool:
    return isinstance(thing, int | float) and _is_short(thing)


def _sample(value: Value) -> list[float]:
    """The outermost numbers of a tensor that came from nowhere, as one made from an array does."""
    copy = value.kept.copy
    if copy is None or copy.layout is not torch.strided or not copy.is_floating_point():
        return []
    flat = copy.flatten()
    return [each for each in (*flat[:4].tolist(), *flat[-4:].tolist()) if math.isfinite(each)]


def _outside_things(op: Op, beside_escape: bool) -> Iterator[Any]:
    """The arguments that may have been computed outside torch: they are no literals."""
    literals = op.site.code.co_consts if op.site and not beside_escape else ()
    for count, argument in enumerate(op.arguments()):
        if count > 1024:
            return
        parts = (argument.start, argument.stop) if type(argument) is slice else (argument,)
        for each in parts:
            if isinstance(each, float) or type(each) is int:
                # numpy's float64 is a float too, but compares with a tuple element by element.
                number = float(each) if isinstance(each, float) else each
                if number not in literals and math.isfinite(number):
                    yield number
            elif type(each).__module__ == "numpy" and hasattr(each, "item"):
                yield each if each.ndim else each.item()


def _evidence(escape: Op, op: Op, things: list[Any], total: float | None) -> Evidence:
    left = escape.escaped
    if type(left) is bool:
        return Evidence.NONE
    numbers = [each for each in things if isinstance(each, int | float)]
    arrays = [each for each in things if not isinstance(each, int | float | complex)]
    computed = [each for each in numbers if not _is_short(each)]
    if things and isinstance(things[0], Value):
        # Any data has long numbers, so those of a tensor prove something only by being equal.
        if left is not ARRAY and not set(_flat(left)).isdisjoint(computed):
            return Evidence.EQUAL
        numbers = computed = []
    gone = [] if left is ARRAY else _flat(left)
    if not set(gone).isdisjoint(computed):
        return Evidence.EQUAL
    if len(gone) <= 4 and len(computed) <= 16:
        for number in (*gone, *([total] if total else [])):
            if any(_is_derived(each, number) for each in computed):
                return Evidence.DERIVED
    source = escape.inputs[0]
    if left is ARRAY and any(_has_same_numbers(source, each, op) for each in arrays):
        return Evidence.EQUAL
    whole = {int(each) for each in gone if math.isfinite(each)} - {0}
    echoes = any(each in gone or each in whole for each in numbers)
    if not (computed or echoes or (arrays and (left is ARRAY or len(gone) > 1))):
        return Evidence.NONE
    if escape.location == op.location:
        return Evidence.SAME_LINE
    if any(tuple(each.shape) == tuple(source.shape) for each in arrays):
        return Evidence.SIMILAR
    if echoes and escape.call is op.call and any(each in gone for each in numbers):
        return Evidence.SIMILAR
    if escape.call is op.call:
        return Evidence.SAME_CALL
    return Evidence.LATER if arrays or computed else Evidence.NONE


def _is_round_trip(escape: Op, op: Op, things: list[Any]) -> bool:
    """Whether a float that nobody typed follows from a short number, as 8.0 does by ``2 * s**2``.

    A scalar parameter starts as a short number, which proves too little unless it is starved.
    """
    if type(escape.escaped) is not float or op.site is None or escape.call is not op.call:
        return False
    typed = [each for each in op.site.code.co_consts if type(each) in (int, float)]
    numbers = [x for x in things if type(x) is float and not any(x is each for each in typed)]
    factors = [1.0, *(each for each in typed if each), *(1 / each for each in typed if each)]
    return any(
        math.isclose(abs(number), abs(factor * result), rel_tol=1e-9)
        for result in _results(escape.escaped)
        for number in numbers[:16]
        for factor in factors
    )


def _results(origin: float) -> Iterator[float]:
    """The number, and what the usual functions make of it."""
    for function in (float, *_FUNCTIONS):
        with suppress(ValueError, ArithmeticError):
            result = function(origin)
            if result:
                yield result


def _has_same_numbers(source: Value, array: Any, op: Op) -> bool:
    entered = array if isinstance(array, Value) else op.outputs[0]
    return source.summary is not None and source.summary == entered.summary


def _flat(escaped: Any) -> list[float]:
    found: list[float] = []
    waiting = [escaped]
    while waiting and len(found) < 256:
        each = waiting.pop()
        if isinstance(each, list):
            waiting += each[:256]
        elif isinstance(each, int | float):
            found.append(each)
    return found


def _is_short(number: float) -> bool:
    """Whether a person may have typed the number."""
    return type(number) is int or float(f"{number:.4g}") == number


def _is_derived(number: float, origin: float) -> bool:
    """Whether the number is a round multiple of the origin, or of a usual function of it."""
    if _is_short(origin):
        return False
    for result in _results(origin):
        ratio = number / result
        for each in (ratio, 1 / ratio) if ratio and math.isfinite(ratio) else ():
            if math.isclose(each, float(f"{each:.3g}"), rel_tol=1e-11):
                return True
    return False
