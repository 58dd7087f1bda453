"""The continuous kernel behind a resize's taps, and what the taps do to each frequency."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from autograd_lens.plots.drawing import Array, array, number
from autograd_lens.plots.kernel.resize import LINEAR, NEGLIGIBLE, Axis

Shape = Callable[[Array], tuple[Array, Array]]
"""Value and slope at distances from 0 to the kernel's radius."""


def box(x: Array) -> tuple[Array, Array]:
    return np.ones_like(x), np.zeros_like(x)


def triangle(x: Array) -> tuple[Array, Array]:
    return 1 - x, -np.ones_like(x)


def keys_cubic(a: float) -> Shape:
    inner = np.polynomial.Polynomial([1, 0, -(a + 3), a + 2])
    outer = np.polynomial.Polynomial([-4 * a, 8 * a, -5 * a, a])
    return lambda x: (
        np.where(x < 1, inner(x), outer(x)),
        np.where(x < 1, inner.deriv()(x), outer.deriv()(x)),
    )


def lanczos3(x: Array) -> tuple[Array, Array]:
    near, far = np.sinc(x), np.sinc(x / 3)
    rise = np.cos(np.pi * x) * far + near * np.cos(np.pi * x / 3) - 2 * near * far
    return near * far, np.divide(rise, x, out=np.zeros_like(x), where=x > 1e-6)


@dataclass(frozen=True)
class Kernel:
    """The weight of an input pixel at a distance from the output's centre, in input pixels."""

    name: str
    detail: str
    shape: Shape
    radius: float
    width: float = 1.0
    shift: float = 0.0

    def __call__(self, distance: Array) -> tuple[Array, Array]:
        x = (distance - self.shift) / self.width
        value, slope = self.shape(np.abs(x))
        inside = np.abs(x) <= self.radius
        return value * inside / self.width, slope * np.sign(x) * inside / self.width**2

    @property
    def reach(self) -> float:
        return self.radius * self.width + abs(self.shift)

    def samples(self, limit: float) -> Array:
        """Distances up to ``limit``, with NaN at each knot so that no line bridges a jump."""
        knots = self.shift + self.width * np.arange(-self.radius, self.radius + 0.5)
        pieces = [
            np.append(np.linspace(low + 1e-9, high - 1e-9, 25), np.nan)
            for low, high in pairwise([-limit, *knots, limit])
        ]
        return np.concatenate(pieces)


def kernel_of(axis: Axis, output: int) -> Kernel:
    """Only ``area`` depends on ``output``: its windows are cut to whole pixels."""
    if axis.mode == "nearest":
        shift = -axis.step / 2
        detail = f"shifted by {number(shift)} px: it reads at the output pixel's leading edge"
        return Kernel("Box, 1 px wide", detail, box, 0.5, shift=shift)
    if axis.mode == "nearest-exact":
        return Kernel("Box, 1 px wide", "centred on the output pixel", box, 0.5)
    if axis.mode == "area":
        first = output * axis.in_size // axis.out_size
        end = -(-(output + 1) * axis.in_size // axis.out_size)
        shift = (first + end - 1) / 2 - axis.centre(output)
        detail = "the plain mean of every pixel that the output touches"
        return Kernel(f"Box, {end - first} px wide", detail, box, 0.5, end - first, shift)
    width = max(axis.step, 1.0) if axis.antialias else 1.0
    if width > 1:
        detail = f"widened {number(width)}× by antialias"
    elif axis.step > 1:
        detail = "not widened when shrinking, so no low-pass filter"
    else:
        detail = "at its natural width"
    if axis.mode in LINEAR:
        return Kernel("Triangle, 1 − |d|", detail, triangle, 1, width)
    if axis.mode == "lanczos":
        return Kernel("Lanczos, a = 3", detail, lanczos3, 3, width)
    a = -0.5 if axis.antialias else -0.75
    return Kernel(f"Keys cubic, a = {number(a)}", detail, keys_cubic(a), 2, width)


def nyquist(axis: Axis) -> float:
    """The highest frequency that the output can hold, in cycles per input pixel."""
    return 0.5 / axis.step if axis.step else 0.5 * axis.out_size / axis.in_size


def frequency_response(axis: Axis, frequencies: Array) -> Array:
    """The amplitude that a unit wave keeps, from the real taps far from any border.

    Outputs sit at different phases between the inputs, so this is the mean over their period.
    """
    period = Fraction(axis.step or 1).limit_denominator(128).denominator
    count = min(period, max(1, 2**18 // axis.in_size))
    margin = math.ceil(4 / min(axis.step or 1, 1))
    long = axis.lengthened(count + 2 * margin)
    first = max(0, (long.out_size - count) // 2)
    outputs = range(first, min(first + count, long.out_size))
    rows = array(long.rows(outputs))
    row, column = np.nonzero(np.abs(rows) > NEGLIGIBLE)
    distances = column - axis.centre(first + row)
    weights = rows[row, column] / len(outputs)
    # In parts, since a wide kernel has too many taps to hold a wave of each frequency at once.
    parts = np.array_split(frequencies, 1 + len(weights) // 2**12)
    sums = [(np.exp(2j * np.pi * part[:, None] * distances) * weights).sum(1) for part in parts]
    return np.abs(np.concatenate(sums))


def as_fraction(weights: list[float], mode: str) -> tuple[list[int], int] | None:
    """Whole numerators over one denominator, if the weights have a small one."""
    denominator = 1
    for weight in weights:
        denominator = math.lcm(denominator, Fraction(weight).limit_denominator(2**16).denominator)
        if denominator > 2**16:
            return None
    if any(abs(weight - round(weight * denominator) / denominator) > 1e-13 for weight in weights):
        return None
    # Cubic taps are quoted in 256ths, which lets those with and without antialias be compared.
    if mode == "bicubic" and denominator > 1 and 256 % denominator == 0:
        denominator = 256
    return [round(weight * denominator) for weight in weights], denominator
