"""The findings as plain text."""

from __future__ import annotations

from autograd_lens.graph.findings import Finding, Place
from autograd_lens.graph.records import Graph

_MOST_TENSORS = 6


def report(graph: Graph, findings: list[Finding], verdict: str) -> str:
    blocks = [verdict, *(_finding(each) for each in findings)]
    if graph.error:
        blocks.append(f"The traced code raised {graph.error}")
    return "\n\n".join([*blocks, *(note for note in graph.notes if note not in verdict)])


def _finding(finding: Finding) -> str:
    lines = [f"{finding.severity} [{finding.kind}] {finding.message}"]
    for place in (finding.location, *finding.related):
        if place is not None:
            lines += _place(place)
    if finding.tensors:
        hidden = len(finding.tensors) - _MOST_TENSORS
        more = f" and {hidden} more" if hidden > 0 else ""
        lines.append(f"  Affects: {', '.join(finding.tensors[:_MOST_TENSORS])}{more}")
    if finding.fix:
        lines.append(f"  Fix: {finding.fix}")
    return "\n".join(lines)


def _place(place: Place) -> list[str]:
    module = f" ({place.module})" if place.module else ""
    role = f": {place.role}" if place.role else ""
    return [f"  {place}{module}{role}", *([f"      {place.code}"] if place.code else [])]
