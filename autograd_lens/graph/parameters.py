"""The table of trainable tensors and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_lens.graph.drawing import SEVERITY_RANK
from autograd_lens.graph.findings import Finding, Severity
from autograd_lens.graph.records import GradientState, Graph, Summary


@dataclass(frozen=True, slots=True)
class ParameterRow:
    """A leaf, and the gradient that it got from the last pass to reach it."""

    node: int
    name: str
    shape: tuple[int, ...]
    dtype: str
    count: int
    gradient: Summary | None
    state: GradientState
    severity: Severity | None
    """That of the worst finding that this tensor suffers from."""


def parameter_rows(graph: Graph, findings: Sequence[Finding] = ()) -> list[ParameterRow]:
    """One row for each leaf, in the graph's order."""
    worst: dict[str | int | None, Severity] = {}
    for finding in sorted(findings, key=lambda finding: -SEVERITY_RANK[finding.severity]):
        worst.update(dict.fromkeys([*finding.tensors, finding.node], finding.severity))
    rows = []
    for node in graph.nodes:
        tensor = node.outputs[0] if node.outputs else None
        if node.kind != "leaf" or tensor is None:
            continue
        gradient = node.incoming[0] if node.incoming else None
        severities = [worst[key] for key in (node.id, node.name) if key in worst]
        rows.append(
            ParameterRow(
                node.id,
                node.name,
                tensor.shape,
                tensor.dtype,
                math.prod(tensor.shape),
                gradient,
                gradient.state if gradient else "none",
                min(severities, key=SEVERITY_RANK.__getitem__, default=None),
            )
        )
    return rows
