import textwrap

import pytest

import autograd_lens as al
from autograd_lens.api.state import state_of

PREAMBLE = "import math, torch; import torch.nn as nn, torch.nn.functional as F; "


@pytest.fixture
def traced(tmp_path):
    """Traces a program, whose first line is line 2, and fails on a fault in the lens."""

    def run(program, preamble=PREAMBLE + "torch.manual_seed(0)", **options):
        script = tmp_path / f"program{len(list(tmp_path.iterdir()))}.py"
        whole = f"{preamble}\n{textwrap.dedent(program).lstrip()}" if preamble else program
        script.write_text(whole)
        trace = al.trace_script(script, **options)
        trace.verify()
        assert state_of(trace).recording.failure is None
        return trace

    return run
