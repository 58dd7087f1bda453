"""What changed between two runs of a cell, from names and kinds alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_lens.graph.findings import Finding
from autograd_lens.graph.records import Graph

_MOST_NAMES = 3


@dataclass(frozen=True, slots=True)
class FindingOutline:
    kind: str
    severity: str
    code: str
    tensors: frozenset[str]
    line: int | None

    def matches(self, other: FindingOutline) -> bool:
        """An edit moves lines, and may rewrite the guilty one without mending it."""
        is_same_place = self.code == other.code or bool(self.tensors & other.tensors)
        return (self.kind, self.severity) == (other.kind, other.severity) and is_same_place


@dataclass(frozen=True, slots=True)
class RunOutline:
    """All that is remembered of a run. It refers to no tensor and to no trace."""

    findings: tuple[FindingOutline, ...]
    with_gradient: tuple[str, ...]
    error: str


def outline_of(graph: Graph, findings: Sequence[Finding]) -> RunOutline:
    outlines = [
        FindingOutline(
            each.kind,
            each.severity,
            each.location.code if each.location else "",
            frozenset(each.tensors),
            each.location.line if each.location else None,
        )
        for each in findings
    ]
    names = [
        node.name
        for node in graph.nodes
        if node.kind == "leaf" and any(each and each.state != "zero" for each in node.incoming)
    ]
    return RunOutline(tuple(outlines), tuple(dict.fromkeys(names)), graph.error.partition(":")[0])


def changes_line(before: RunOutline, now: RunOutline) -> str:
    """One sentence, with code in backticks."""
    gone = [old for old in before.findings if not any(map(old.matches, now.findings))]
    new = [each for each in now.findings if not any(map(each.matches, before.findings))]
    had, has = set(before.with_gradient), set(now.with_gradient)
    gained = [f"`{name}`" for name in now.with_gradient if name not in had]
    lost = [f"`{name}`" for name in before.with_gradient if name not in has]
    parts = [
        _said([_named(each) for each in gone], "is gone", "are gone"),
        _said([_named(each, with_line=True) for each in new], "is new", "are new"),
        _said(gained, "now gets a gradient", "now get a gradient"),
        _said(lost, "no longer gets a gradient", "no longer get a gradient"),
    ]
    if before.error != now.error:
        parts.append(f"it raises {now.error}" if now.error else f"the {before.error} is gone")
    remaining = [it for it in now.findings if it not in new and it.severity != "note"]
    if not any(parts) and not remaining:
        return "Since the last run: no finding has changed, nor which tensors get a gradient."
    parts.append(_said([_named(each) for each in remaining], "remains", "remain"))
    return f"Since the last run: {'; '.join(filter(None, parts))}."


def _named(finding: FindingOutline, with_line: bool = False) -> str:
    place = f" at line {finding.line}" if with_line and finding.line else ""
    return f"the {finding.kind} {'note' if finding.severity == 'note' else 'finding'}{place}"


def _said(names: list[str], of_one: str, of_many: str) -> str:
    if not names:
        return ""
    distinct = list(dict.fromkeys(names))[:_MOST_NAMES]
    rest = len(names) - len(distinct)
    *others, last = [*distinct, f"{rest:,} more"] if rest else distinct
    return f"{', '.join(others)} and {last} {of_many}" if others else f"{last} {of_one}"
