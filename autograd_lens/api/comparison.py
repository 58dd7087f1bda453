"""`al.compare`, and the `Comparison` that it returns."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from autograd_lens.api.state import Results, state_of
from autograd_lens.api.trace import Trace
from autograd_lens.backward.scratch import neutral_modes
from autograd_lens.capture.describe import error_text
from autograd_lens.comparison.from_graph import dataflow_of_graph
from autograd_lens.comparison.live_run import LiveRun
from autograd_lens.comparison.parameters import parameter_table
from autograd_lens.comparison.results import Condition, Difference, ParameterDifference, Unmatched
from autograd_lens.comparison.run import Run, Runs
from autograd_lens.comparison.search import Outcome, compare_runs
from autograd_lens.comparison.text import headline, report
from autograd_lens.errors import ArgumentError, NotFoundError, UnavailableError
from autograd_lens.graph.collector import collector_paused
from autograd_lens.graph.dataflow import Dataflow
from autograd_lens.graph.table import Table

if TYPE_CHECKING:
    from autograd_lens.api.node import Node

_GRAPH_ONLY = (
    "{side} holds only statistics of its gradients, as a version 1 file, a closed trace and an "
    "explored tensor do. Weights, inputs and forward results were not compared, and sizes are "
    "lower bounds. Trace the code again and save it, to compare in full."
)


class Comparison:
    """Where the last steps of two traces first differ. Get one from ``compare``."""

    def __init__(self, a: Trace, b: Trace, outcome: Outcome) -> None:
        self.a, self.b = a, b
        self._outcome = outcome
        self.parameters: Table[ParameterDifference] = parameter_table(outcome.regions.alignment)
        """A row for each trainable tensor, with its gradient's relative error and cosine."""

    @property
    def same(self) -> bool:
        """Whether they start alike, and differ in nothing but spelling and rounding."""
        return self._outcome.same

    @property
    def forward(self) -> Difference | None:
        """The first place where equal inputs give different results."""
        return next((each.difference for each in self._outcome.forward), None)

    @property
    def backward(self) -> Difference | None:
        """The first place in the backward pass where equal gradients are sent on differently."""
        return next((each.difference for each in self._outcome.backward), None)

    @property
    def differences(self) -> list[Difference]:
        """Every origin that was found: those of the forward pass, then those of the backward."""
        return [each.difference for each in self._outcome.forward + self._outcome.backward]

    @property
    def conditions(self) -> list[Condition]:
        """What the runs did not start from alike, such as weights, inputs or dropout masks."""
        return list(self._outcome.conditions)

    @property
    def unmatched(self) -> list[Unmatched]:
        """The calls that have no partner in the other trace."""
        return list(self._outcome.unmatched)

    @property
    def limits(self) -> list[str]:
        """What this comparison could not decide, as sentences."""
        return list(self._outcome.limits)

    def node(self, difference: Difference | None = None) -> Node:
        """b's node at a difference, by default the first. For a call without one, the nearest."""
        difference = difference or self.forward or self.backward
        if difference is None:
            raise NotFoundError("No place is to blame, so there is no node. Print the comparison.")
        for order in difference.orders:
            if order in self._nodes_by_order:
                return self.b.node(self._nodes_by_order[order])
        raise NotFoundError(f"b's graph has no node at or near {difference.location}.")

    def report(self) -> str:
        """The comparison as text, with the table of parameters."""
        return report(self._outcome, self.parameters)

    def show(self) -> Any:
        """In a notebook, open b's graph coloured by difference; elsewhere, print the report."""
        from autograd_lens.jupyter.lens.comparison import show_comparison

        return show_comparison(self)

    def __str__(self) -> str:
        return self.report()

    def __repr__(self) -> str:
        return f"<Comparison. {headline(self._outcome)}>"

    def _ipython_display_(self) -> None:
        self.show()

    @cached_property
    def _nodes_by_order(self) -> dict[int, int]:
        nodes = state_of(self.b).graph.nodes
        return {each.order: each.id for each in nodes if each.kind != "leaf" and each.order >= 0}


def outcome_of(comparison: Comparison) -> Outcome:
    return comparison._outcome


def is_open(comparison: Comparison) -> bool:
    """False once a trace that was compared live has been closed."""
    sides = zip((comparison.a, comparison.b), outcome_of(comparison).regions.runs, strict=True)
    return all(state_of(trace).recording is not None for trace, run in sides if run.is_live)


@contextmanager
def tensors_at_hand(comparison: Comparison) -> Iterator[None]:
    """For reading both runs' tensors, which the comparison itself does not hold on to."""
    if not is_open(comparison):
        raise UnavailableError("One of the two traces has been closed. Compare them again.")
    try:
        with neutral_modes(grad=False):
            yield
    finally:
        for run in outcome_of(comparison).regions.runs:
            run.forget()


@collector_paused
def compare(a: Trace, b: Trace) -> Comparison:
    """Find where ``b`` first differs from the reference ``a``, in each trace's last step.

    Either may be live, or loaded with ``al.load``. Neither trace is changed, and nor is any
    tensor of yours. Custom Functions that only one of them uses run again, on copies.
    """
    for name, trace in (("a", a), ("b", b)):
        if not isinstance(trace, Trace):
            raise ArgumentError(
                f"{name} is a {type(trace).__name__}, not a Trace. Pass the `t` of "
                '`with al.trace() as t:`, or `al.load("trace.json")`.'
            )
    with neutral_modes(grad=False):
        runs, graph_only = _runs(a, b)
        outcome = compare_runs(runs)
        outcome.limits[:0] = [_GRAPH_ONLY.format(side=graph_only)] if graph_only else []
        outcome.conditions[:0] = _errors(a, b)
        comparison = Comparison(a, b, outcome)
    for run in runs:
        run.forget()
    return comparison


def dataflow_to_save(trace: Trace) -> Dataflow | None:
    """What a saved trace holds for a later comparison."""
    with neutral_modes(grad=False):
        run = _run(trace)
        return run.to_save() if isinstance(run, LiveRun) else run.flow if run else None


def _runs(a: Trace, b: Trace) -> tuple[Runs, str]:
    """Both runs, and which trace has only its graph. The other is then read from its graph too."""
    first, second = _run(a), _run(b)
    lacking = "" if first and second else "a" if second else "b" if first else "Each trace"
    if first is None or second is None:
        first, second = (Run(dataflow_of_graph(state_of(each).graph)) for each in (a, b))
    for name, run in (("a", first), ("b", second)):
        if not run.losses:
            raise UnavailableError(
                f"{name} holds no computation to compare. Trace the forward and the backward "
                "pass, and compare before the trace's cell runs again."
            )
    return (first, second), lacking


def _run(trace: Trace) -> Run | None:
    """None for a trace that has nothing of its forward pass."""
    state = state_of(trace)
    recording = state.recording
    if recording is None:
        flow = state.stage.dataflow if isinstance(state.stage, Results) else None
        return Run(flow) if flow else None
    if not recording.is_complete or any(
        it.kind == "untraced-forward" for it in recording.blind_spots
    ):
        return None
    # The findings are not needed, but the lens's own backward pass is part of the analysis.
    if any(each.kind == "lens" for each in recording.passes):
        recording = state.analysis.recording
    recording.link()
    run = LiveRun(recording)
    losses = [run.tensors[each] for each in run.losses]
    is_outside = any(each.role == "input" and not each.is_leaf for each in losses)
    return None if is_outside and not run.calls else run


def _errors(a: Trace, b: Trace) -> list[Condition]:
    errors = [
        error_text(it.error) if state_of(it).recording else state_of(it).graph.error
        for it in (a, b)
    ]
    remedy = "Its report says why. Only what ran before that was compared."
    return [
        Condition("error", f"{name} raised {error}", remedy)
        for name, error in zip("ab", errors, strict=True)
        if error and errors[0] != errors[1]
    ]
