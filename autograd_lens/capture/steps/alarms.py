"""The line that a watch prints when a step goes wrong, and the error with which it stops."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn

from autograd_lens.capture.forward.flow import Op
from autograd_lens.capture.forward.functions import plain_name
from autograd_lens.capture.forward.sources import Site
from autograd_lens.capture.options import Options
from autograd_lens.capture.steps.records import Tracked
from autograd_lens.errors import LensError
from autograd_lens.graph.steps import Fault


class BadStepError(LensError):
    """``al.watch(stop=True)`` has caught a step. ``step`` counts from 0."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


class Alarms:
    """Each kind of fault is told once."""

    def __init__(self, options: Options) -> None:
        self.first_step: int | None = None
        self._options = options
        self._told: set[Fault] = set()
        self._waiting: list[tuple[Fault, int, str, bool]] = []

    def is_new(self, fault: Fault) -> bool:
        return fault not in self._told

    def add(self, fault: Fault, step: int, text: str, is_updated: bool = False) -> None:
        if self.is_new(fault):
            self._told.add(fault)
            self._waiting.append((fault, step, text, is_updated))
            self.first_step = step if self.first_step is None else min(step, self.first_step)

    def tell(self) -> BadStepError | None:
        """Print what is waiting. Returns the error to raise, if the user asked to stop."""
        if not self._waiting:
            return None
        waiting, self._waiting = self._waiting, []
        stop = None
        for fault, step, text, is_updated in waiting if self._options.watch else ():
            print(f"autograd_lens: in step {step}, {text}.", file=sys.stderr, flush=True)
            if self._options.stop and fault != "error" and stop is None:
                when = "after that update" if is_updated else "before the update"
                stop = BadStepError(
                    f"In step {step}, {text}. The watch stopped the run {when}. "
                    "Print or show its trace for the cause.",
                    step,
                )
        return stop


def non_finite_word(number: float | None) -> str:
    return "NaN" if number is not None and math.isnan(number) else "Inf"


def at(site: Site | None) -> str:
    return f" ({site.location})" if site else ""


def born_in(op: Op | None) -> str:
    return f", first in `{plain_name(op.name)}`{at(op.site)}" if op else ""


def names_of(tensors: list[Tracked], modules: Iterable[nn.Module]) -> list[str]:
    """Each tensor's path in the outermost module that has run. Variables are named only later."""
    paths: dict[int, str] = {}
    for module in modules:
        for path, parameter in module.named_parameters():
            paths[id(parameter)] = max(path, paths.get(id(parameter), ""), key=len)
    return [paths.get(id(each.tensor)) or each.leaf.first.name or "a tensor" for each in tensors]


def is_ignored(path: str, patterns: tuple[str, ...]) -> bool:
    """A pattern may begin with the model's variable, which ``path`` lacks."""
    forms = (form for each in patterns for form in (each, each.partition(".")[2]) if form)
    return any(fnmatchcase(path, form) or fnmatchcase(path, f"{form}.*") for form in forms)
