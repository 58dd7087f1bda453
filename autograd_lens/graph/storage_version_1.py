"""What a version 1 file lacks, as far as the rest of it tells."""

from __future__ import annotations

from collections import Counter

from autograd_lens.graph.findings import Finding
from autograd_lens.graph.records import BlindSpot, Graph
from autograd_lens.graph.verdict import FINITE_VALUES, Verdict, VerdictCheck

_UNKNOWN = "The release that saved this file did not record what it checked."
_STRAY = "Some gradients are NaN or infinite, and the lens found no cause."


def upgrade(graph: Graph, findings: list[Finding]) -> Verdict:
    """Add the graph's blind spots, and give the verdict. With no checks on file it cannot pass."""
    # That release told of a recording that had stopped only by this word in a note.
    graph.blind_spots = [BlindSpot("incomplete", x) for x in graph.notes if "incomplete" in x]
    checks = [VerdictCheck("saved checks", "inconclusive", f"{_UNKNOWN} Trace the code again.")]
    counts = Counter(finding.severity for finding in findings if finding.severity != "note")
    found = " and ".join(f"{n} {severity}{'s' * (n > 1)}" for severity, n in sorted(counts.items()))
    if found or graph.error:
        headline = f"Found {found}." if found else "The traced code raised an error."
        return Verdict("failed", headline, [VerdictCheck("findings", "failed", headline), *checks])
    arrived = (each for node in graph.nodes if node.kind == "leaf" for each in node.incoming)
    is_explained = any(finding.kind == "non-finite" for finding in findings)
    if not is_explained and any(each and each.state == "non-finite" for each in arrived):
        checks.append(VerdictCheck(FINITE_VALUES, "inconclusive", _STRAY))
        return Verdict("inconclusive", _STRAY, checks)
    return Verdict("inconclusive", f"This file holds no warning. {_UNKNOWN}", checks)
