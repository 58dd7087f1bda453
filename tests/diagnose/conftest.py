import textwrap

import pytest

import autograd_lens as al

PREAMBLE = "import math, torch; import torch.nn as nn, torch.nn.functional as F; "


@pytest.fixture
def traced(tmp_path):
    """Traces a program, whose first line is line 2, and fails on a fault in the lens."""

    def run(program, preamble=PREAMBLE + "torch.manual_seed(0)"):
        script = tmp_path / f"program{len(list(tmp_path.iterdir()))}.py"
        script.write_text(f"{preamble}\n{textwrap.dedent(program).lstrip()}")
        trace = al.trace_script(script)
        trace.verify()
        assert trace._recording.failure is None
        return trace

    return run
