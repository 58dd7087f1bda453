"""Reads a case: a small program, with what the lens should say of it in comments.

# expect: KIND                        on line 2; `healthy` for a correct program
# <- cause, # <- also                 after the lines that a finding may point at
# reason: TEXT                        a part of the finding's message
# fix: (TEXT, OLD, NEW)               a part of its fix, and that fix as an edit
# verdict: inconclusive               for a correct program that the lens cannot vouch for
"""

import ast
import re
from pathlib import Path

FOLDER = Path(__file__).parent / "cases"
_MARK = re.compile(r"\s*# <- (cause|also)$")
_LABEL = re.compile(r"# (reason|fix|verdict): (.*)")
# The border between the kinds of each pair is a matter of taste.
_FAMILY = {"grad-disabled": "cut", "vanishing": "zero-gradient"}


class Case:
    def __init__(self, path):
        lines = path.read_text().splitlines()
        self.name = path.stem
        self.kind = lines[1].removeprefix("# expect: ")
        self.marked = {number for number, line in enumerate(lines, 1) if _MARK.search(line)}
        labels = [match.groups() for match in map(_LABEL.fullmatch, lines) if match]
        self.reason = dict(labels).get("reason", "")
        self.fixes = [ast.literal_eval(text) for label, text in labels if label == "fix"]
        self.status = dict(labels).get("verdict", "passed" if self.is_healthy else "failed")
        code = [_MARK.sub("", line) for line in lines[2:] if not _LABEL.fullmatch(line)]
        self.program = "\n".join(["", "", *code]) + "\n"
        """Without its labels, and with its line numbers unchanged."""

    @property
    def is_healthy(self):
        return self.kind == "healthy"

    def is_located_by(self, finding):
        lines = {place.line for place in (finding.location, *finding.related[:2]) if place}
        kinds = {_FAMILY.get(each, each) for each in (finding.kind, self.kind)}
        return len(kinds) == 1 and bool(lines & self.marked)

    def __repr__(self):
        return self.name


def cases_in(folder):
    return {path.stem: Case(path) for path in sorted(folder.rglob("*.py"))}


def alarms_of(trace):
    return [finding for finding in trace.findings if finding.severity != "note"]


CASES = cases_in(FOLDER)
