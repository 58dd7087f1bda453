"""What the gradient field has computed so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_lens.plots.field.descent import Descent, RateSearch
from autograd_lens.plots.field.functions import Variable
from autograd_lens.plots.field.survey import Survey
from autograd_lens.plots.page import Progress

Point = tuple[float, ...]


@dataclass
class FieldState:
    variables: list[Variable]
    surveys: list[Survey]
    starts: tuple[Point, ...] = ()
    learning_rate: float | None = None
    """None until the surveys have shown how steep the functions are."""
    rate_search: RateSearch | None = field(default_factory=RateSearch)
    """None once the user has chosen the rate."""
    steps: int = 60
    descents: dict[Point, list[Descent]] = field(default_factory=dict)
    """By starting point, one descent for each survey."""
    stopped: bool = False

    def paths(self, index: int) -> list[Descent]:
        return [self.descents[start][index] for start in self.starts if start in self.descents]

    @property
    def progress(self) -> Progress | None:
        """In points of the surveys and steps of the descents. None when all is done."""
        per_start = (self.steps + 1) * len(self.surveys)
        total = sum(len(survey.points) for survey in self.surveys) + per_start * len(self.starts)
        left = sum(survey.remaining for survey in self.surveys)
        for start in self.starts:
            descents = self.descents.get(start)
            left += sum(each.remaining for each in descents) if descents else per_start
        return Progress(total - left, total, not self.stopped) if left else None
