"""`al.load`."""

from __future__ import annotations

import os
from pathlib import Path

from autograd_lens.api import saving_values
from autograd_lens.api.ranks import load_ranks
from autograd_lens.api.state import Results
from autograd_lens.api.trace import Trace, ended_trace
from autograd_lens.graph import storage
from autograd_lens.render import files


def load(path: str | os.PathLike[str]) -> Trace:
    """Open a trace that ``t.save("trace.json")`` wrote. Nothing in the file is executed.

    The result is read-only: it has the graph, the findings, the verdict and what each node saved,
    but its nodes cannot be called. A folder with a trace for each rank of a distributed job opens
    as one trace.
    """
    source = files.as_path(path)
    return load_ranks(source, _load_file) if source.is_dir() else _load_file(source)


def _load_file(source: Path) -> Trace:
    stored = storage.loads(files.read_file(source, storage.LARGEST_FILE), str(source))
    saved = saving_values.restore(stored, str(source))
    results = Results(stored.graph, stored.findings, stored.verdict, saved, stored.dataflow)
    return ended_trace(results)
