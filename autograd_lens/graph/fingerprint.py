"""A few numbers that stand for a tensor, so that two tensors can be compared without either."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Projections of a tensor's finite values, in row-major order, on fixed random directions.

    They are linear in the tensor and the same on every machine, so lengths and angles between
    fingerprints estimate those between the tensors, usually to within a third. Unlike a norm, they
    change with the sign and the position of each value. NaN and Inf count as 0.
    """

    projections: tuple[float, ...]

    @property
    def norm(self) -> float:
        return math.hypot(*self.projections)

    def distance(self, other: Fingerprint) -> float:
        """An estimate of ‖a − b‖ / max(‖a‖, ‖b‖): 0 for equal tensors, 2 for opposite ones.

        NaN where the values were so large that a projection overflowed.
        """
        if not math.isfinite(self.norm + other.norm):
            return math.nan
        scale = max(self.norm, other.norm)
        return math.dist(self.projections, other.projections) / scale if scale else 0.0
