"""The Samples view's numbers: a bar for each row of the batch, and the rows that stand out."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from autograd_lens.graph.attribution import Samples
from autograd_lens.graph.records import Graph
from autograd_lens.render.facts import NodeLink, node_link

_MOST_BARS = 256
_MOST_LISTED = 8


@dataclass(frozen=True, slots=True)
class SampleSize:
    sample: int
    size: float


@dataclass(frozen=True, slots=True)
class SamplesView:
    step: int
    count: int
    non_finite: int
    median: float | None
    """Of the finite sizes."""
    bars: list[SampleSize]
    """In a large batch, the worst of each run of samples."""
    worst: list[SampleSize]
    """Those that are not finite come first, and then the largest."""
    measured_at: NodeLink
    origin: NodeLink
    caveat: str


def samples_view(graph: Graph, samples: Samples) -> SamplesView:
    sizes = [SampleSize(*each) for each in enumerate(samples.sizes)]
    finite = [size for size in samples.sizes if math.isfinite(size)]
    stride = math.ceil(len(sizes) / _MOST_BARS) or 1
    return SamplesView(
        samples.step,
        count=len(sizes),
        non_finite=len(sizes) - len(finite),
        median=statistics.median(finite) if finite else None,
        bars=[max(sizes[at : at + stride], key=_alarm) for at in range(0, len(sizes), stride)],
        worst=sorted(sizes, key=_alarm, reverse=True)[:_MOST_LISTED],
        measured_at=node_link(graph.nodes[samples.node]),
        origin=node_link(graph.nodes[samples.origin]),
        caveat=samples.caveat,
    )


def _alarm(sample: SampleSize) -> float:
    return math.inf if math.isnan(sample.size) else sample.size
