"""The gradient field's settings, its pending work and its numbers."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from autograd_lens.errors import ArgumentError
from autograd_lens.plots import arguments as check
from autograd_lens.plots.drawing import array
from autograd_lens.plots.field.descent import Descent, RateSearch
from autograd_lens.plots.field.evaluation import Evaluator
from autograd_lens.plots.field.functions import Function, Subspace, labelled_functions, of_scalars
from autograd_lens.plots.field.isolation import running_user_code
from autograd_lens.plots.field.page import field_page
from autograd_lens.plots.field.state import FieldState
from autograd_lens.plots.field.survey import Region, Survey
from autograd_lens.plots.page import Model, Page, Progress

MAX_STARTS = 6
LIMITS = ("xlim", "ylim")


@dataclass(frozen=True)
class Request:
    """All that a survey depends on."""

    region: Region
    eps: float | None
    device: torch.device


class FieldModel(Model):
    """Changing a setting only plans the work. ``advance`` does it."""

    def __init__(
        self,
        fn: Any,
        *,
        at: Any = None,
        along: Any = None,
        dtype: torch.dtype | None = None,
        device: check.DeviceLike = None,
        **settings: Any,
    ) -> None:
        if dtype not in (None, torch.float32, torch.float64):
            raise ArgumentError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}.")
        functions = labelled_functions(fn)
        self._functions: Callable[[torch.device, torch.dtype], list[Function]]
        if at is None:
            if along is not None:
                raise ArgumentError("along needs at: the tensors or the module to move.")
            plain, self.variables = of_scalars(functions, settings.get("ylim") is not None)
            self._functions, like = lambda _device, _dtype: plain, None
            # A function that closes over float64 data may refuse float32 variables.
            self._dtypes = [dtype] if dtype else [torch.get_default_dtype(), torch.float64]
        else:
            with torch.inference_mode(False):
                subspace = Subspace(at, along)
            self._functions = lambda device, dtype: subspace.functions(functions, device, dtype)
            self.variables, like = subspace.variables, subspace.like
            self._dtypes = [dtype or like.dtype]
        spans = tuple(variable.span for variable in self.variables)
        region = Region(spans, 201 if len(spans) == 1 else 41)
        self._request = Request(region, None, check.resolve_device(device, like))
        self.state = FieldState(self.variables, [])
        self.update(**{name: value for name, value in settings.items() if value is not None})

    def settings(self) -> dict[str, Any]:
        request, state = self._request, self.state
        starts = [point if len(point) == 2 else point[0] for point in state.starts]
        return dict(zip(LIMITS, request.region.spans, strict=False)) | {
            "resolution": request.region.resolution,
            "eps": request.eps,
            "start": starts,
            "learning_rate": state.learning_rate,
            "steps": state.steps,
            "device": request.device,
        }

    def update(self, **settings: Any) -> None:
        check.known_settings(settings, self.settings())
        new, count = self.settings() | settings, len(self.variables)
        spans = tuple(_span(name, new[name]) for name in LIMITS[:count])
        resolution = check.whole("resolution", new["resolution"], 3, 2001 if count == 1 else 161)
        eps, rate = (
            None if new[name] is None else check.real(name, new[name], positive=True)
            for name in ("eps", "learning_rate")
        )
        request = Request(Region(spans, resolution), eps, check.resolve_device(new["device"]))
        state = replace(
            self.state,
            starts=_starts(new["start"], count),
            learning_rate=rate,
            steps=check.whole("steps", new["steps"], 1, 10_000),
            stopped=False,
        )
        if rate is not None and "learning_rate" in settings:
            state = replace(state, rate_search=None)
        elif rate is None or (state.rate_search and settings):
            state = replace(state, rate_search=RateSearch(), learning_rate=None)
        if request != self._request or not state.surveys:
            state = replace(state, surveys=self._surveys(request), descents={})
        elif (state.learning_rate, state.steps) != (self.state.learning_rate, self.state.steps):
            state = replace(state, descents={})
        self._request, self.state = request, state

    def _surveys(self, request: Request) -> list[Survey]:
        evaluators: dict[str, Evaluator] = {}
        errors: dict[str, ArgumentError] = {}
        with running_user_code():
            for dtype in self._dtypes:
                functions = self._functions(request.device, dtype)
                for function in (each for each in functions if each.label not in evaluators):
                    try:
                        evaluator = Evaluator(
                            function, request.region.probes(), request.device, dtype
                        )
                        evaluators[function.label] = evaluator
                    except ArgumentError as error:
                        errors.setdefault(function.label, error)
        for function in functions:
            if function.label not in evaluators:
                raise errors[function.label]
        return [Survey(evaluators[each.label], request.region, request.eps) for each in functions]

    def _next_job(self) -> Survey | Descent | None:
        state = self.state
        survey = max(state.surveys, key=lambda each: each.remaining)
        if survey.remaining:
            return survey
        if state.learning_rate is None:
            state.learning_rate = RateSearch.first_rate(state.surveys)
        for start in state.starts:
            if start not in state.descents:
                state.descents[start] = [
                    Descent(each, array(start), state.learning_rate, state.steps)
                    for each in state.surveys
                ]
        descents = [each for start in state.starts for each in state.descents[start]]
        pending = next((descent for descent in descents if descent.remaining), None)
        if pending is None and state.rate_search is not None:
            rate = state.rate_search.next_rate(state.learning_rate, descents)
            if rate != state.learning_rate:
                state.learning_rate, state.descents = rate, {}
                return self._next_job()
        return pending

    def progress(self) -> Progress | None:
        return self.state.progress

    def advance(self, seconds: float) -> bool:
        deadline = time.perf_counter() + seconds
        # Left set if the function raises or the user interrupts, so that no view asks for more.
        self.state.stopped = True
        with running_user_code(), np.errstate(all="ignore"):
            while (job := self._next_job()) and time.perf_counter() < deadline:
                job.advance()
        self.state.stopped = False
        return job is None

    def change(self, control: str, value: Any) -> None:
        settings = self.settings()
        name, _, end = control.partition(".")
        if control in ("stop", "resume"):
            self.state.stopped = control == "stop"
        elif control == "clear":
            self.update(start=None)
        elif name in LIMITS and name in settings and end in ("0", "1"):
            span = list(settings[name])
            span[int(end)] = value
            self.update(**{name: span})
        elif name == "start" and end in ("0", "1")[: len(self.variables)]:
            middle = tuple(sum(span) / 2 for span in self._request.region.spans)
            *earlier, last = self.state.starts or (middle,)
            moved = [value if str(axis) == end else old for axis, old in enumerate(last)]
            self.update(start=[*earlier, moved])
        else:
            self.update(**{control: value})

    def point(self, plot: str, x: float, y: float, dragging: bool) -> None:
        digits = 3 - int(np.floor(np.log10(self._request.region.widths.min())))
        start = (round(x, digits), round(y, digits))[: len(self.variables)]
        self.update(start=[*self.state.starts[1 - MAX_STARTS :], start])

    def numbers(self) -> dict[str, Any]:
        return {
            survey.evaluator.function.label: self._numbers(index)
            for index, survey in enumerate(self.state.surveys)
        }

    def _numbers(self, index: int) -> dict[str, Any]:
        survey = self.state.surveys[index]
        shape = survey.region.shape
        vectors = (*shape, 2) if len(shape) == 2 else shape
        gradient = np.where(survey.missing, np.nan, survey.gradients)
        masks = survey.marks() | {"evaluated": survey.known}
        masks["non_finite"] = masks["non_finite_value"] | masks["non_finite_gradient"]
        return {
            "points": torch.tensor(survey.points).reshape(vectors),
            "value": torch.tensor(survey.values).reshape(shape),
            "gradient": torch.tensor(gradient).reshape(vectors),
            "finite_difference": torch.tensor(survey.differences).reshape(vectors),
            **{kind: torch.tensor(mask).reshape(shape) for kind, mask in masks.items()},
            "paths": [
                torch.tensor(array(descent.points)).reshape(-1, *vectors[len(shape) :])
                for descent in self.state.paths(index)
            ],
            "vectorised": survey.evaluator.is_vectorised,
        }

    def page(self) -> Page:
        with np.errstate(all="ignore"):
            return field_page(self.state)


def _span(name: str, value: Any) -> tuple[float, float]:
    low, high = check.reals(name, value, 2)
    if not 0 < high - low < 1e30:
        raise check.SettingError(
            name,
            f"must be (low, high) with low below high, not {value!r}.",
            f"would make the range run from {low:g} to {high:g}. It must run upwards.",
        )
    return low, high


def _starts(value: Any, count: int) -> tuple[tuple[float, ...], ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None:
        return ()
    is_list = isinstance(value, list | tuple)
    several = is_list and (count == 1 or all(np.ndim(each) == 1 for each in value))
    starts = [check.reals("start", each, count) for each in (value if several else [value])]
    if len(starts) > MAX_STARTS:
        raise ArgumentError(f"Pass at most {MAX_STARTS} starting points, not {len(starts)}.")
    return tuple(starts)
