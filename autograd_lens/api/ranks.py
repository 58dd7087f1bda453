"""A folder with one saved trace for each rank of a distributed job, opened as one trace."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograd_lens.api.state import Results, state_of
from autograd_lens.api.trace import Trace, ended_trace
from autograd_lens.diagnose.ranks import RankReport, merge
from autograd_lens.errors import ArgumentError, LensError, NotFoundError

_LARGEST_JOB = 1 << 20
_NUMBER = re.compile(r"(\d{1,7})\.json$")
_ABSENT = "Its trace is missing. The process may have been killed before it could save."


@dataclass(frozen=True, slots=True)
class Ranks:
    traces: dict[int, Trace]
    """By rank, each with its own findings and node ids."""
    shown: int
    """The rank whose graph the merged trace has."""
    missing: dict[int, str]
    """By rank, why there is no trace."""
    origins: list[tuple[int, int | None]]
    """For each merged finding, a rank and its index among that rank's findings, if it has one."""


@dataclass(slots=True)
class _MergedResults(Results):
    ranks: Ranks = field(kw_only=True)


def rank_file(folder: str | os.PathLike[str], rank: int) -> Path:
    return Path(folder) / f"rank-{rank}.json"


def ranks_of(trace: Trace) -> Ranks | None:
    """None unless the trace was loaded from a folder."""
    stage = state_of(trace).stage
    return stage.ranks if isinstance(stage, _MergedResults) else None


def load_ranks(folder: Path, load_file: Callable[[Path], Trace]) -> Trace:
    traces, missing = _read_folder(folder, load_file)
    states = {rank: state_of(each) for rank, each in traces.items()}
    reports = {rank: RankReport(x.graph, x.findings, x.verdict) for rank, x in states.items()}
    merged = merge(reports, missing)
    shown = merged.findings[0].rank if merged.findings else min(traces)
    findings = [
        finding if rank == shown else replace(finding, node=None, branch=[])
        for finding, rank, _ in merged.findings
    ]
    origins = [(rank, position) for _, rank, position in merged.findings]
    graph = replace(states[shown].graph, notes=merged.notes, error="", rank=None)
    ranks = Ranks(traces, shown, missing, origins)
    return ended_trace(
        _MergedResults(graph, findings, merged.verdict, states[shown].saved, ranks=ranks)
    )


def _read_folder(
    folder: Path, load_file: Callable[[Path], Trace]
) -> tuple[dict[int, Trace], dict[int, str]]:
    found: dict[int, tuple[Path, Trace]] = {}
    problems: dict[int, str] = {}
    for path in sorted(folder.glob("*.json")):
        number = _NUMBER.search(path.name)
        try:
            trace = load_file(path)
        except LensError as error:
            if number:  # Other files, such as a config.json, may share the folder.
                problems[int(number[1])] = str(error)
            continue
        rank = state_of(trace).graph.rank or 0
        if rank in found:
            raise ArgumentError(
                f"{found[rank][0].name} and {path.name} in {folder} both hold rank {rank}. "
                "Keep one job's traces in a folder, or load one file."
            )
        found[rank] = path, trace
    if not found:
        why = problems[min(problems)] if problems else "`check --save FOLDER` writes one a rank."
        raise NotFoundError(f"{folder} holds no readable trace. {why}")
    lowest, trace = found[min(found)]
    size = state_of(trace).graph.world_size
    if not 0 <= min(found) < size <= _LARGEST_JOB:
        raise ArgumentError(f"{lowest} is damaged: it is rank {min(found)} of {size}.")
    traces = {}
    for rank, (path, trace) in sorted(found.items()):
        if rank < size and state_of(trace).graph.world_size == size:
            traces[rank] = trace
        else:
            problems[rank] = f"{path.name} is left from a job of another size."
    return traces, {x: problems.get(x, _ABSENT) for x in range(size) if x not in traces}
