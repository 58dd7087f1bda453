"""Tries an installed wheel on the platform that it was built for. The wheels' workflow runs it."""

import sys
import tempfile
from pathlib import Path

import torch

import autograd_lens as al

with al.trace() as trace:
    torch.zeros(2, requires_grad=True).sqrt().sum().backward()
assert trace.findings[0].kind == "non-finite", trace.report()
with tempfile.TemporaryDirectory() as folder:
    for name in ("trace.html", "trace.svg", "trace.json"):
        trace.save(Path(folder, name))
    assert al.load(Path(folder, "trace.json")).report() == trace.report()
assert al.ops.backend("cpu") == ("torch" if sys.platform == "win32" else "native")
