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
from autograd_lens.api.state import state_of
from autograd_lens.graph.folding import fold
from autograd_lens.render.facts import overview
from autograd_lens.render.scenes import scene_of

Result = TypeVar("Result")
Variant = Callable[[nn.Module, Tensor], int | None]


def untraced(model: nn.Module, batch: Tensor) -> None:
    model(batch).backward()


def capture(model: nn.Module, batch: Tensor) -> None:
    with al.trace():
        model(batch).backward()


def first_view(model: nn.Module, batch: Tensor) -> int:
    """Trace, diagnose and draw. Returns the size in bytes of the drawing and its data."""
    with al.trace() as trace:
        model(batch).backward()
    graph, findings = state_of(trace).graph, trace.findings
    parts = overview(graph, findings, trace.verdict), scene_of(fold(graph, findings), findings)
    return len(json.dumps([dataclasses.asdict(part) for part in parts]))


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


def peer_ratio(workload: str, peer: Variant, rounds: int, baseline: float) -> str:
    try:
        peer(Recurrence(2), torch.randn(16))
        (seconds,) = best_seconds(workload, [peer], rounds)
    except ImportError:
        return "not installed"
    except RecursionError:
        return "RecursionError"
    return times(seconds / baseline)


def peak_memory(workload: str, variant: Variant) -> tuple[int, int]:
    """How far the model and one step raise the process's peak, beyond the loaded libraries.

    Also returns the size of the first view, if the variant makes one.
    """
    variant(Recurrence(2), torch.randn(16))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    size = variant(*WORKLOADS[workload]())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, size or 0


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
    variants = [untraced, capture, first_view, anomaly_mode]
    workloads = ("Transformer", "ResNet-18", "1,000-step loop")
    seconds = {workload: best_seconds(workload, variants, rounds) for workload in workloads}
    rows = {name: [times(each / best[0]) for each in best[1:]] for name, best in seconds.items()}
    # torchlens comes last of all, because it leaves torch's functions wrapped.
    for peer, peer_rounds in ((torchviz_dot, 3), (torchlens_trace, 1)):
        for name, row in rows.items():
            row.append(peer_ratio(name, peer, peer_rounds, seconds[name][0]) if peers else "")
    for name, row in rows.items():
        print_row(name, f"{seconds[name][0] * 1e3:.0f} ms", *row)


def print_sizes() -> None:
    print_header("size", "peak memory over untraced", "first view")
    for workload in ("Transformer", "ResNet-18"):
        plain, _ = in_new_process(peak_memory, workload, untraced)
        traced, size = in_new_process(peak_memory, workload, first_view)
        print_row(workload, times(traced / plain), f"{size / 1e3:.0f} kB")


def print_scaling() -> None:
    sizes = ("10,000 nodes", "100,000 nodes")
    rounds = [[best_seconds(size, [first_view], 1)[0] for size in sizes] for _ in range(2)]
    small, large = map(min, zip(*rounds, strict=True))
    (little, _), (much, size) = (in_new_process(peak_memory, name, first_view) for name in sizes)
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
    warnings.simplefilter("ignore")
    print_sizes()
    print_scaling()
    print_times(arguments.rounds, not arguments.no_peers)


if __name__ == "__main__":
    main()
