"""Prints the accuracy figures of docs/findings.md: python -m tests.diagnose.score [FOLDER]."""

import contextlib
import io
import sys
import tempfile
import warnings
from pathlib import Path

import autograd_lens as al
from tests.diagnose.labels import FOLDER, alarms_of, cases_in


def outcome(case, folder):
    script = folder / "program.py"
    script.write_text(case.program)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        trace = al.trace_script(script)
        trace.verify()
    alarms = alarms_of(trace)
    if case.is_healthy:
        return "false alarm" if alarms else trace.verdict.status
    return "located" if alarms and case.is_located_by(alarms[0]) else "missed"


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = {case: outcome(case, Path(scratch)) for case in cases_in(folder).values()}
    for name in ("located", "missed", "passed", "inconclusive", "false alarm"):
        cases = [case.name for case, each in outcomes.items() if each == name]
        listed = "" if name in ("located", "passed") else f"  {' '.join(cases)}"
        print(f"{name:<13}{len(cases):>4}{listed}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else FOLDER)
