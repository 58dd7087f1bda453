"""Short texts for the numbers that label a graph."""

from __future__ import annotations

import math


def format_number(value: float) -> str:
    """Three significant digits, with an exponent only where it is shorter to read."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    if value == 0 or 1e-3 <= abs(value) < 999.5:
        return f"{value:.3g}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def format_seconds(seconds: float) -> str:
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{format_number(seconds)} s"


def format_bytes(count: float) -> str:
    for unit, size in (("B", 1), ("kB", 1e3), ("MB", 1e6)):
        if count < 999.5 * size:
            return f"{count / size:.3g} {unit}"
    return f"{format_number(count / 1e9)} GB"


def format_shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) if shape else "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
