"""``autograd-lens compare``."""

from __future__ import annotations

import traceback
from pathlib import Path

from autograd_lens.api.comparison import compare
from autograd_lens.api.entry import trace_script
from autograd_lens.api.loading import load


def run(paths: list[str]) -> int:
    a, b = (trace_script(each) if Path(each).suffix == ".py" else load(each) for each in paths)
    errors = [each.error for each in (a, b) if each.error is not None]
    for error in errors:
        traceback.print_exception(error)
    comparison = compare(a, b)
    print(comparison.report())
    return int(bool(errors) or not comparison.same)
