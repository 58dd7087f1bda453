"""Gradient descent on a surveyed function, and the choice of its learning rate."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from autograd_lens.errors import ArgumentError
from autograd_lens.plots.drawing import Array, array, number
from autograd_lens.plots.field.survey import Survey, typical

_STEPS_ACROSS = 20
"""An automatic rate aims at steps of this fraction of the plot."""
_MOST_TRIALS = 8


class Descent:
    """Plain gradient descent on autograd's gradient, with fresh random numbers at each step."""

    def __init__(self, survey: Survey, start: Array, learning_rate: float, steps: int) -> None:
        self.survey, self.learning_rate, self.steps = survey, learning_rate, steps
        self.points: list[Array] = []
        self.values: list[float] = []
        self.outcome = ""
        self._next = start

    @property
    def remaining(self) -> int:
        return 0 if self.outcome else self.steps + 1 - len(self.points)

    @property
    def overshot(self) -> bool:
        """Whether a step raised the value, or went so far that the next one had to come back."""
        values, moves = array(self.values), np.diff(self.points, axis=0)
        rounding = 16 * self.survey.evaluator.precision * (typical(values) + abs(values[:-1]))
        turns = (moves[1:] * moves[:-1]).sum(axis=1)
        visible = (_good_step(self.survey) / 100) ** 2
        return bool((np.diff(values) > rounding).any() or (turns < -visible).any())

    def advance(self) -> None:
        point = self._next
        try:
            samples = self.survey.evaluator.at_point(point, seed=len(self.points))
        except ArgumentError as error:
            self.outcome = f"stopped: the function raised {type(error.__cause__ or error).__name__}"
            return
        self.points.append(point)
        self.values.append(value := float(samples.values[0]))
        gradient, taken = samples.gradients[0], len(self.points) - 1
        self._next = point - self.learning_rate * gradient
        after = f"after {taken} step{'s' * (taken != 1)}"
        if taken and not self.survey.region.contains(point):
            self.outcome = f"left the plot {after}"
        elif not np.isfinite(self._next).all():
            self.outcome = f"met a non-finite gradient {after}"
        elif not math.isfinite(value):
            self.outcome = f"stopped {after}: the value is {number(value)}"
        elif samples.missing.all():
            self.outcome = "stuck: there is no gradient"
        elif not gradient.any() and not self.survey.evaluator.is_random:
            self.outcome = f"stopped {after}: the gradient is zero"
        elif taken == self.steps:
            self.outcome = after


class RateSearch:
    """Lowers the rate while descents overshoot, and then takes the one that ended lowest.

    The typical gradient alone misjudges a narrow well in a flat plain.
    """

    def __init__(self) -> None:
        self._scores: dict[float, float] = {}
        self._settled = False

    @staticmethod
    def first_rate(surveys: Sequence[Survey]) -> float:
        steepest = max(typical(survey.gradients) for survey in surveys) or 1.0
        return _rounded(_good_step(surveys[0]) / steepest)

    def next_rate(self, rate: float, descents: Sequence[Descent]) -> float:
        """Given the finished descents at one rate, the rate to try next; the same once settled."""
        # A wrong or noisy gradient climbs at any rate, which is what its plot should show.
        judged = [each for each in descents if len(each.points) > 1 and each.survey.is_reliable]
        if self._settled or not judged:
            return rate
        ends = [each.values[-1] / (typical(each.survey.values) or 1.0) for each in judged]
        self._scores[rate] = math.inf if math.isnan(sum(ends)) else sum(ends)
        too_fast = [each for each in judged if each.overshot]
        if too_fast and len(self._scores) < _MOST_TRIALS:
            longest = max(np.abs(np.diff(each.points, axis=0)).max() for each in too_fast)
            return _rounded(rate * min(0.5, _good_step(judged[0].survey) / longest))
        self._settled = True
        return min(reversed(self._scores), key=self._scores.__getitem__)


def _good_step(survey: Survey) -> float:
    return float(survey.region.widths.min()) / _STEPS_ACROSS


def _rounded(rate: float) -> float:
    return float(f"{rate:.1g}")
