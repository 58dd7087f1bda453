"""A comparison as text."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Iterator

from autograd_lens.comparison.origins import Origin, percent
from autograd_lens.comparison.results import CallSite, Difference, ParameterDifference, Unmatched
from autograd_lens.comparison.search import Outcome
from autograd_lens.graph.numbers import counted
from autograd_lens.graph.table import Table

_WIDTH = 100
_MOST_PLACES = 5
_MOST_ROWS = 20
_UNLIKE = {
    "error": "one of them raised an error",
    "weights": "the weights differ",
    "inputs": "the inputs differ",
    "random": "the dropout masks or other random numbers differ",
    "frozen": "other weights are frozen",
    "losses": "the losses differ",
}


def headline(outcome: Outcome) -> str:
    if outcome.same:
        return _sameness(outcome)
    if outcome.conditions:
        reasons = dict.fromkeys(_UNLIKE[each.kind] for each in outcome.conditions)
        return f"The runs did not start alike: {', and '.join(reasons)}."
    if not outcome.forward and not outcome.backward:
        if outcome.gradients is None:
            return "The runs cannot be shown to be the same."
        return "The runs differ, but no single place can be named."
    first = (outcome.forward or outcome.backward)[0].difference
    lead = "The forward pass differs"
    if not outcome.forward:
        is_known = outcome.regions.runs[0].flow.has_values
        lead = "The forward pass agrees. " * is_known + "The backward pass differs"
    return f"{lead} first at {place(first)}."


def place(site: Difference | CallSite) -> str:
    where = str(site.location) if site.location else f"`{site.call}`, outside the trace"
    return where + (f", in {site.module}" if site.module else "")


def report(outcome: Outcome, parameters: Table[ParameterDifference]) -> str:
    blocks = [headline(outcome)]
    for each in outcome.conditions:
        blocks.append(f"{_wrapped(each.message)}\n{_wrapped('Fix: ' + each.remedy, '  ')}")
    if outcome.unexplained:
        blocks.append(_wrapped(outcome.unexplained))
    for origins in (outcome.forward, outcome.backward):
        if origins:
            blocks.append("\n".join(_origins(origins)))
    if outcome.unmatched:
        blocks.append("\n".join(["Without a partner:", *unmatched_lines(outcome.unmatched)]))
    if parameters:
        blocks.append(_table(parameters))
    if outcome.limits:
        blocks.append("\n".join(_wrapped(f"Note: {each}") for each in outcome.limits))
    return "\n\n".join(blocks)


def unmatched_lines(unmatched: list[Unmatched]) -> list[str]:
    """One line for each piece of code, however many layers ran it. What differs comes first."""
    counts = Counter(map(_unmatched_line, sorted(unmatched, key=lambda each: each.same)))
    lines = [f"  {line}" + f" ({count} times)" * (count > 1) for line, count in counts.items()]
    return _shortened(lines)


def _sameness(outcome: Outcome) -> str:
    runs, gap = outcome.regions.runs, outcome.gradients
    if not runs[0].flow.has_values:
        return "The gradients' statistics are the same, up to rounding."
    if gap is None or not (gap.norm_a or gap.norm_b):
        return "The results are the same, up to rounding. There are no gradients to compare."
    if not gap.difference:
        return "The runs are the same."
    size = percent(gap.error)
    return f"The runs are the same, up to rounding: the gradients differ by about {size}."


def _origins(origins: list[Origin]) -> Iterator[str]:
    first = origins[0].difference
    yield f"{first.direction.capitalize()}: `{first.call}` at {place(first)}"
    yield from _code(first)
    yield _wrapped(first.message, "  ")
    if first.partner is not None:
        yield f"  In a: `{first.partner.call}` at {place(first.partner)}"
        yield from _code(first.partner)
    later = Counter((it.difference.call, str(it.difference.location)) for it in origins[1:])
    lines = [
        f"  Also `{call}` at {at}" + f" ({n} times)" * (n > 1) for (call, at), n in later.items()
    ]
    yield from _shortened(lines)


def _code(site: Difference | CallSite) -> list[str]:
    return [f"    {site.location.code}"] if site.location and site.location.code else []


def _unmatched_line(unmatched: Unmatched) -> str:
    a, b = _calls(unmatched.a), _calls(unmatched.b)
    verdict = "no effect" if unmatched.same else "differs"
    if a and b:
        return f"{b} in b, for {a} in a: {'the same' if unmatched.same else verdict}"
    return f"{a or b}, only in {'a' if a else 'b'}: {verdict}"


def _calls(sites: tuple[CallSite, ...]) -> str:
    if not sites:
        return ""
    names = list(dict.fromkeys(each.call for each in sites))
    listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
    return listed + (f" ({sites[0].location})" if sites[0].location else "")


def _table(rows: Table[ParameterDifference]) -> str:
    if len(rows) <= _MOST_ROWS:
        return f"Gradients of the parameters:\n{textwrap.indent(repr(rows), '  ')}"

    def size(row: ParameterDifference) -> float:
        if row.note == "zero but for rounding":
            return 0.0
        return math.inf if row.relative_error is None else row.relative_error

    worst = Table(sorted(rows, key=size, reverse=True)[:_MOST_ROWS])
    title = f"Gradients of the {_MOST_ROWS} parameters that differ most, of {len(rows):,}"
    return f"{title}:\n{textwrap.indent(repr(worst), '  ')}"


def _shortened(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_PLACES
    return lines if rest <= 1 else [*lines[:_MOST_PLACES], f"  and {counted(rest, 'more place')}"]


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
