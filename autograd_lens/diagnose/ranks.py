"""Makes one report of the saved traces of a distributed job's ranks."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from autograd_lens.diagnose.replica_gradients import differing_gradients
from autograd_lens.graph.findings import Finding
from autograd_lens.graph.records import Graph
from autograd_lens.graph.replicas import rank_list
from autograd_lens.graph.verdict import CheckStatus, Status, Verdict, VerdictCheck

_MOST_FINDINGS = 4
_MOST_NOTES = 4
_STOPS_REDUCTION = ("sync", "unused", "cut", "grad-disabled")
"""DDP reduces nothing while it waits for the gradient of some parameter."""
_SEVERITIES = ("error", "warning", "note")
_WORST_FIRST: tuple[CheckStatus, ...] = ("failed", "inconclusive", "passed", "skipped")


class RankReport(NamedTuple):
    graph: Graph
    findings: list[Finding]
    verdict: Verdict


class MergedFinding(NamedTuple):
    finding: Finding
    rank: int
    """The rank to whose graph the finding's nodes refer."""
    position: int | None
    """Its place among that rank's findings. None if only comparing the ranks shows it."""


class MergedReport(NamedTuple):
    findings: list[MergedFinding]
    verdict: Verdict
    notes: list[str]


def merge(reports: Mapping[int, RankReport], missing: Mapping[int, str]) -> MergedReport:
    """``missing`` has, for each rank without a report, why. Both are in the order of the ranks."""
    groups: dict[Hashable, list[MergedFinding]] = {}
    first_nan = _first_non_finite(reports)
    for rank, report in reports.items():
        for position, finding in enumerate(report.findings):
            if not _is_nan(finding) or _nan_order(finding, report.graph) == first_nan:
                group = groups.setdefault(_cause_of(finding), [])
                group.append(MergedFinding(finding, rank, position))
    found = [_as_one(group) for group in groups.values()]
    compared, check = differing_gradients({rank: each.graph for rank, each in reports.items()})
    if compared is not None:
        found = _with_comparison(found, compared)
    found.sort(key=lambda each: _SEVERITIES.index(each.finding.severity))
    verdict = _verdict(reports, missing, [each.finding for each in found], check)
    notes = [*_by_text(missing), *_notes(reports, verdict.headline)]
    if hidden := len(found[_MOST_FINDINGS:]):
        notes.append(f"Findings left out: {hidden}. Load one rank's file to see all of its own.")
    return MergedReport(found[:_MOST_FINDINGS], verdict, notes)


def _is_nan(finding: Finding) -> bool:
    return finding.kind == "non-finite" and finding.severity != "note"


def _nan_order(finding: Finding, graph: Graph) -> tuple[float, bool]:
    """A reduction hands one rank's NaN to all, so only the earliest home-made one is a cause."""
    step = math.inf if finding.step is None else finding.step
    return step, graph.nan_received_in is not None and graph.nan_received_in <= step


def _first_non_finite(reports: Mapping[int, RankReport]) -> tuple[float, bool] | None:
    orders = (
        _nan_order(x, each.graph) for each in reports.values() for x in each.findings if _is_nan(x)
    )
    return min(orders, default=None)


def _cause_of(finding: Finding) -> Hashable:
    # Nodes of a cluster may keep the same code in different folders.
    place = finding.location and (finding.location.label, finding.location.line)
    tensors = () if _is_nan(finding) else frozenset(finding.tensors)
    return finding.kind, finding.severity, place, tensors


def _as_one(group: list[MergedFinding]) -> MergedFinding:
    first = group[0]
    finding, ranks = first.finding, sorted({each.rank for each in group})
    where = f"On {rank_list(ranks)}"
    if any(each.finding.message != finding.message for each in group):
        where += f" (the figures are rank {first.rank}'s)"
    return first._replace(
        finding=replace(finding, message=f"{where}: {finding.message}", ranks=ranks)
    )


def _with_comparison(found: list[MergedFinding], compared: Finding) -> list[MergedFinding]:
    """Where the ranks saw for themselves why their gradients differ, this is only more evidence."""
    for each in found:
        if each.finding.kind in _STOPS_REDUCTION and each.finding.severity != "note":
            each.finding.evidence = [*each.finding.evidence, *compared.evidence]
            return found
    return [*found, MergedFinding(compared, compared.ranks[0], None)]


def _notes(reports: Mapping[int, RankReport], headline: str) -> list[str]:
    ranks: dict[str, list[int]] = {}
    for rank, each in reports.items():
        if each.graph.error:
            first_line = each.graph.error.partition("\n")[0]
            ranks.setdefault(f"The traced code raised {first_line:.200}", []).append(rank)
    for rank, each in reports.items():
        for note in each.graph.notes:
            if note not in headline:
                ranks.setdefault(note, []).append(rank)
    return _listed(ranks)


def _by_text(texts: Mapping[int, str]) -> list[str]:
    ranks: dict[str, list[int]] = {}
    for rank, text in texts.items():
        ranks.setdefault(text, []).append(rank)
    return _listed(ranks)


def _listed(ranks: dict[str, list[int]]) -> list[str]:
    lines = [f"{rank_list(each).capitalize()}: {text}" for text, each in ranks.items()]
    if others := {rank for each in list(ranks.values())[_MOST_NOTES:] for rank in each}:
        lines[_MOST_NOTES:] = [
            f"There is more to say of {rank_list(others)}: load each one's file."
        ]
    return lines


def _verdict(
    reports: Mapping[int, RankReport],
    missing: Mapping[int, str],
    findings: list[Finding],
    comparison: VerdictCheck,
) -> Verdict:
    absent = f"No readable trace of {rank_list(missing)}." if missing else ""
    complete = VerdictCheck(
        "ranks",
        "inconclusive" if missing else "passed",
        absent or f"The folder has the trace of {rank_list(reports)}.",
    )
    checks = {each.name: each for each in (complete, *_merged_checks(reports))}
    checks.setdefault(comparison.name, comparison)
    alarms = [each for each in findings if each.severity != "note"]
    unsure = [rank for rank, each in reports.items() if each.verdict.status != "passed"]
    status: Status = "inconclusive"
    if alarms:
        ranks = {rank for each in alarms for rank in each.ranks}
        count = f"{len(alarms)} problem{'s' * (len(alarms) > 1)}"
        status, headline = "failed", f"Found {count}, on {rank_list(ranks)}."
    elif unsure:
        headline = f"On rank {unsure[0]}: {reports[unsure[0]].verdict.headline}"
        headline += f" Nothing is settled on {rank_list(unsure)}." if unsure[1:] else ""
    elif missing:
        headline = f"Nothing is wrong on {rank_list(reports)}, but the job is not complete."
    else:
        status, headline = "passed", f"Every check passed, on {rank_list(reports)}."
    return Verdict(status, f"{headline} {absent}".strip(), list(checks.values()))


def _merged_checks(reports: Mapping[int, RankReport]) -> list[VerdictCheck]:
    """Each check with its worst result, in the words of the first rank that has it."""
    results: dict[str, list[tuple[int, VerdictCheck]]] = {}
    for rank, report in reports.items():
        for check in report.verdict.checks:
            results.setdefault(check.name, []).append((rank, check))
    merged = []
    for each in results.values():
        _, worst = min(each, key=lambda pair: _WORST_FIRST.index(pair[1].status))
        alike = [pair for pair in each if pair[1].status == worst.status]
        same = [other for other, check in alike if check == worst]
        others = [other for other, check in alike if check != worst]
        also = f" The result is the same on {rank_list(others)}." if others else ""
        merged.append(replace(worst, detail=f"On {rank_list(same)}: {worst.detail}{also}"))
    return merged
