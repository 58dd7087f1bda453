"""What the inspector says about one node of a stepped pass, in the widget and in a saved page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

from autograd_lens.api.stepper_state import stepper_state
from autograd_lens.graph.records import Graph, Summary
from autograd_lens.render.facts import MOST_ROWS
from autograd_lens.render.tensor_pages import summary_of

if TYPE_CHECKING:
    from autograd_lens.api.stepper import Stepper

Progress = Literal["done", "partial", "ready", "waiting", "outside"]


class Summand(TypedDict):
    source: int | None
    name: str
    done: bool
    edited: bool
    summary: Summary | None


class Meeting(TypedDict):
    """The gradients for one output, and their sum so far."""

    parts: list[Summand]
    count: int
    total: Summary | None
    hook: str


class Sent(TypedDict):
    summary: Summary | None
    edited: bool


class StepDetail(TypedDict):
    state: Progress
    meetings: list[Meeting]
    sent: list[Sent]
    hook: str
    identity: bool
    can_be_identity: bool


def step_detail(stepper: Stepper, graph: Graph, node: int) -> StepDetail:
    state = stepper.state(node)
    inside = state != "outside"
    inputs = graph.nodes[node].inputs[:MOST_ROWS] if inside else ()
    edges = [stepper_state(stepper).edge(node, edge.index) for edge in inputs]
    return StepDetail(
        state=state,
        meetings=_meetings(graph, stepper, node) if inside else [],
        sent=[Sent(summary=edge.gradient, edited=edge.edited) for edge in edges],
        hook=stepper_state(stepper).hook_note(node) if inside else "",
        identity=any(edit.node == node and edit.index is None for edit in stepper.edits),
        can_be_identity=inside and stepper.can_be_identity(node),
    )


def _meetings(graph: Graph, stepper: Stepper, node: int) -> list[Meeting]:
    return [
        Meeting(
            parts=[
                Summand(
                    source=part.source,
                    name="seed" if part.source is None else graph.nodes[part.source].name,
                    done=part.done,
                    edited=part.edited,
                    summary=None if part.gradient is None else summary_of(part.gradient),
                )
                for part in arrival.parts[:MOST_ROWS]
            ],
            count=len(arrival.parts),
            total=None if arrival.total is None else summary_of(arrival.total),
            hook=arrival.hook,
        )
        for arrival in stepper.contributions(node)[:MOST_ROWS]
    ]
