"""What tracing costs, as a multiple of the same step untraced. Prints the docs' tables.

Run `python benchmarks/tracing.py`. It needs Linux or macOS, and the `bench` extra for the peers.
"""

from __future__ import annotations

import argparse
import dataclasses
import gc
import json
import math
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor, nn
from tracing_workloads import WORKLOADS, Recurrence

import autograd_lens as al
from autograd_lens.graph.folding import fold
from autograd_lens.render.dot import to_dot

Result = TypeVar("Result")
Variant = Callable[[nn.Module, Tensor], object]


def untraced(model: nn.Module, batch: Tensor) -> None:
    model(batch).backward()


def capture(model: nn.Module, batch: Tensor) -> None:
    with al.trace():
        model(batch).backward()


def first_view(model: nn.Module, batch: Tensor) -> int:
    """Trace, diagnose and draw. Returns the size in bytes of the drawing and its data."""
    with al.trace() as trace:
        model(batch).backward()
    view = fold(trace._graph, trace.findings)
    parts = [dataclasses.asdict(part) for part in (*view.boxes, *view.clusters, *view.arrows)]
    return len(json.dumps([to_dot(view), parts]))


def anomaly_mode(model: nn.Module, batch: Tensor) -> None:
    with torch.autograd.set_detect_anomaly(True):
        model(batch).backward()


def torchviz_dot(model: nn.Module, batch: Tensor) -> None:
    import torchviz

    loss = model(batch)
    torchviz.make_dot(loss, dict(model.named_parameters()))
    loss.backward()


def torchlens_trace(model: nn.Module, batch: Tensor) -> None:
    import torchlens

    options = torchlens.options.CaptureOptions(save_grads=True, backward_ready=True)
    trace = torchlens.trace(model, batch, capture=options)
    trace.log_backward(trace[trace.output_layers[0]].out)


def best_seconds(workload: str, variants: Sequence[Variant], rounds: int) -> list[float]:
    """Each variant's best time. They take turns, so that a busy moment slows them all."""
    model, batch = WORKLOADS[workload]()
    best = [math.inf] * len(variants)
    for _ in range(rounds):
        for index, variant in enumerate(variants):
            model.zero_grad()
            gc.collect()
            start = time.perf_counter()
            variant(model, batch)
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def peer_ratio(workload: str, peer: Variant, rounds: int) -> str:
    warnings.simplefilter("ignore")
    # The baseline comes first, because torchlens leaves torch's functions wrapped.
    (baseline,) = best_seconds(workload, [untraced], 3)
    try:
        peer(Recurrence(2), torch.randn(16))
        (seconds,) = best_seconds(workload, [peer], rounds)
    except ImportError:
        return "not installed"
    except RecursionError:
        return "RecursionError"
    return times(seconds / baseline)


def peak_memory(workload: str, variant: Variant) -> int:
    """How far the model and one step raise the process's peak, beyond the loaded libraries."""
    variant(Recurrence(2), torch.randn(16))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    variant(*WORKLOADS[workload]())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "autograd_lens"])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *arguments).result()


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 3 else 1 if ratio < 30 else 0}f}×"


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_times(rounds: int, peers: bool) -> None:
    ours = ["lens: capture", "lens: with findings and first view"]
    print_header("time", "untraced", *ours, "anomaly mode", "torchviz", "torchlens")
    for workload in ("Transformer", "ResNet-18", "1,000-step loop"):
        variants = [untraced, capture, first_view, anomaly_mode]
        baseline, *others = best_seconds(workload, variants, rounds)
        ratios = [times(seconds / baseline) for seconds in others]
        for peer, peer_rounds in ((torchviz_dot, 3), (torchlens_trace, 1)):
            ratios.append(in_new_process(peer_ratio, workload, peer, peer_rounds) if peers else "")
        print_row(workload, f"{baseline * 1e3:.0f} ms", *ratios)


def print_sizes() -> None:
    print_header("size", "peak memory over untraced", "first view")
    for workload in ("Transformer", "ResNet-18"):
        plain, traced = (in_new_process(peak_memory, workload, v) for v in (untraced, first_view))
        size = first_view(*WORKLOADS[workload]())
        print_row(workload, times(traced / plain), f"{size / 1e3:.0f} kB")


def print_scaling() -> None:
    sizes = ("10,000 nodes", "100,000 nodes")
    rounds = [[best_seconds(size, [first_view], 1)[0] for size in sizes] for _ in range(3)]
    small, large = map(min, zip(*rounds, strict=True))
    little, much = (in_new_process(peak_memory, size, first_view) for size in sizes)
    size = first_view(*WORKLOADS[sizes[1]]())
    print_header("scaling", "time", "memory", "first view")
    ratios = f"{times(large / small)} ({large:.1f} s)", times(much / little)
    print_row("100,000 nodes against 10,000", *ratios, f"{size / 1e3:.0f} kB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timings to take the best of")
    parser.add_argument("--no-peers", action="store_true", help="skip torchviz and torchlens")
    arguments = parser.parse_args()
    backend = al.ops.backend("cpu")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} CPU threads, {backend} statistics")
    print_times(arguments.rounds, not arguments.no_peers)
    print_sizes()
    print_scaling()


if __name__ == "__main__":
    main()
