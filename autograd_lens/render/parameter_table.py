"""The Parameters table: what the optimizer got in a step, beside the last backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_lens.graph.findings import Finding
from autograd_lens.graph.parameters import ParameterRow, parameter_rows
from autograd_lens.graph.records import Graph
from autograd_lens.graph.steps import ParameterStep


@dataclass(frozen=True, slots=True)
class ParameterLine:
    name: str
    module: str
    in_step: ParameterStep | None
    """None for a leaf that the record of steps does not follow."""
    leaf: ParameterRow | None
    """None for a tensor that is not in the graph."""


@dataclass(frozen=True, slots=True)
class ParameterTable:
    step: int | None
    """None where no step has numbers for each parameter."""
    steps: list[int]
    """The steps that can be asked for."""
    lines: list[ParameterLine]


def parameter_table(
    graph: Graph, findings: Sequence[Finding], step: int | None = None
) -> ParameterTable:
    """For the step nearest to ``step`` that has numbers; by default, the last."""
    steps = graph.training.detailed_steps
    wanted = graph.training.step_count if step is None else step
    shown = min(steps, key=lambda each: abs(each - wanted), default=None)
    leaves = {row.node: row for row in parameter_rows(graph, findings)}
    lines = [
        ParameterLine(
            row.name, row.module, row, None if row.node is None else leaves.pop(row.node, None)
        )
        for row in graph.training.parameters_at(shown)
    ]
    lines += [
        ParameterLine(leaf.name, graph.nodes[node].module, None, leaf)
        for node, leaf in leaves.items()
    ]
    return ParameterTable(shown, steps, lines)
