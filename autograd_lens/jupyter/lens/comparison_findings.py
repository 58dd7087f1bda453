"""A comparison in the lens's own terms: a finding for each origin, and a verdict."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, cast

from autograd_lens.api.comparison_state import outcome_of
from autograd_lens.comparison.results import Difference
from autograd_lens.comparison.text import headline, place, unmatched_lines
from autograd_lens.errors import NotFoundError
from autograd_lens.graph.findings import Finding, Kind, Place
from autograd_lens.graph.records import Location
from autograd_lens.graph.verdict import Verdict, VerdictCheck

if TYPE_CHECKING:
    from autograd_lens.api.comparison import Comparison


def findings_of(comparison: Comparison) -> list[Finding]:
    """The lens only prints a finding's kind, so these have kinds that no trace's finding has."""
    findings = [
        Finding(cast(Kind, each.kind), "warning", each.message, each.remedy, _place(each.location))
        for each in comparison.conditions
    ]
    if unexplained := outcome_of(comparison).unexplained:
        findings.append(Finding(cast(Kind, "differs"), "warning", unexplained, "", None))
    firsts = [each for each in (comparison.forward, comparison.backward) if each]
    others = [each for each in comparison.differences if all(each is not it for it in firsts)]
    return findings + [_finding(comparison, each) for each in firsts + others]


def verdict_of(comparison: Comparison) -> Verdict:
    outcome = outcome_of(comparison)
    has_values = outcome.regions.runs[0].flow.has_values
    start = VerdictCheck("start", "passed", "The weights, inputs and random draws are the same.")
    if comparison.conditions:
        start = VerdictCheck(
            "start", "failed", " ".join(it.message for it in comparison.conditions)
        )
    elif not has_values:
        start = VerdictCheck("start", "inconclusive", "The weights and inputs are not known.")
    checks = [
        start,
        _check("forward", comparison.forward, has_values and not outcome.unexplained),
        _check("backward", comparison.backward, outcome.is_backward_decided),
    ]
    if lines := unmatched_lines(comparison.unmatched):
        detail = "; ".join(line.strip() for line in lines)
        checks.append(VerdictCheck("without a partner", "skipped", f"{detail}."))
    if not comparison.same:
        return Verdict("failed", headline(outcome), checks)
    return Verdict("passed" if has_values else "inconclusive", headline(outcome), checks)


def _check(name: str, first: Difference | None, is_decided: bool) -> VerdictCheck:
    if first is not None:
        return VerdictCheck(name, "failed", f"It first differs at {place(first)}.")
    if not is_decided:
        return VerdictCheck(name, "inconclusive", "These traces cannot show it.")
    given = "inputs give equal results" if name == "forward" else "gradients are sent on alike"
    return VerdictCheck(name, "passed", f"Equal {given}, up to rounding.")


def _finding(comparison: Comparison, difference: Difference) -> Finding:
    where = _place(difference.location, f"b's {difference.call}", difference.module)
    finding = Finding(cast(Kind, difference.direction), "error", difference.message, "", where)
    partner = difference.partner
    if partner and (beside := _place(partner.location, f"a's {partner.call}", partner.module)):
        finding.related = [beside]
    with suppress(NotFoundError):
        finding.node = comparison.node(difference).id
    return finding


def _place(location: Location | None, role: str = "", module: str = "") -> Place | None:
    if location is None:
        return None
    known = {each.name: getattr(location, each.name) for each in fields(Location)}
    return Place(**known, role=role, module=module)
