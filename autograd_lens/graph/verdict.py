"""What the lens established about a trace, and the checks behind it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from autograd_lens.graph.records import Graph

Status = Literal["passed", "failed", "inconclusive"]
CheckStatus = Literal["passed", "failed", "inconclusive", "skipped"]

FINITE_VALUES = "finite values"
"""The name of the check that looks for NaN and Inf."""


@dataclass(frozen=True, slots=True)
class VerdictCheck:
    """One question that the lens asked. It is ``skipped`` where there was nothing to ask it of."""

    name: str
    status: CheckStatus
    detail: str
    """What was established; or why nothing was, and what would settle it."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """``passed`` only where the lens could see, and has evidence for every trainable tensor."""

    status: Status
    headline: str
    checks: list[VerdictCheck] = field(default_factory=list)
    can_verify: bool = False
    """Some custom backward is unchecked, which ``verify()`` would mend."""

    def __str__(self) -> str:
        return self.headline


def flows(graph: Graph, verdict: Verdict) -> bool:
    """Whether gradients flowed with no warning. Much may still be unchecked."""
    has_stray_nan = any(
        each.name == FINITE_VALUES and each.status == "inconclusive" for each in verdict.checks
    )
    return (
        verdict.status != "failed"
        and not (graph.error or has_stray_nan)
        and not any(each.kind == "incomplete" for each in graph.blind_spots)
        and any(any(node.incoming) for node in graph.nodes)
    )


def passes_strictly(graph: Graph, verdict: Verdict) -> bool:
    """A pass of the lens's own shows what would flow, and not that the code ever asked for it."""
    return verdict.status == "passed" and any(each.kind != "lens" for each in graph.passes)
