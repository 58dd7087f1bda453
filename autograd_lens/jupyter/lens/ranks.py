"""The rank picker of a trace that was merged from a distributed job's ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

from autograd_lens.api.ranks import ranks_of
from autograd_lens.errors import NotFoundError
from autograd_lens.graph.verdict import Status
from autograd_lens.jupyter.protocol import request

if TYPE_CHECKING:
    from autograd_lens.api.trace import Trace
    from autograd_lens.jupyter.lens.widget import LensWidget


class RankChoices(TypedDict):
    shown: int
    """The rank whose graph the merged lens has."""
    statuses: list[Status | Literal["missing"]]
    """By rank."""
    origins: list[tuple[int, int | None]]
    """For each finding, a rank that has it, and its index there."""


def rank_choices(trace: Trace) -> RankChoices | None:
    if (ranks := ranks_of(trace)) is None:
        return None
    statuses: list[Status | Literal["missing"]] = [
        ranks.traces[rank].verdict.status if rank in ranks.traces else "missing"
        for rank in range(max([*ranks.traces, *ranks.missing]) + 1)
    ]
    return RankChoices(shown=ranks.shown, statuses=statuses, origins=ranks.origins)


@request("lens.rank")
def open_rank(lens: LensWidget, view: str, rank: int, finding: int | None = None) -> str:
    """One rank's own lens, for the view to embed."""
    ranks = ranks_of(lens.trace)
    if ranks is None or rank not in ranks.traces:
        raise NotFoundError(f"There is no trace of rank {rank!r}. Choose another rank.")
    return lens.adopt(f"rank {view}", type(lens)(ranks.traces[rank], finding=finding))
