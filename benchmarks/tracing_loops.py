"""What a watch and a trace cost on training loops with Adam, and how they scale. Prints tables.

Run `python benchmarks/tracing_loops.py`. It needs Linux or macOS. Times are CPU time on one thread,
and include the findings.
"""

from __future__ import annotations

import argparse
import copy
import gc
import math
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from tracing import in_new_process, print_header, print_row, times
from tracing_workloads import Recurrence, Transformer

import autograd_lens as al

Work = Callable[[], object]
Variant = Callable[[Work], None]


def plain(work: Work) -> None:
    work()


def anomaly_mode(work: Work) -> None:
    with torch.autograd.set_detect_anomaly(True):
        work()


def traced(work: Work, start: Callable[[], al.Trace] = al.trace) -> None:
    with start() as trace:
        work()
    _ = trace.findings


def watched(work: Work) -> None:
    traced(work, al.watch)


def with_adam(model: nn.Module, loss: Callable[[], torch.Tensor], steps: int) -> Work:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def work() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return work


def mlp(steps: int) -> Work:
    layers = nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    model, x, y = nn.Sequential(*layers), torch.randn(32, 64), torch.randn(32, 1)
    return with_adam(model, lambda: nn.functional.mse_loss(model(x), y), steps)


def transformer(layers: int, steps: int) -> Work:
    model, tokens = Transformer(layers), torch.randint(1000, (4, 64))
    return with_adam(model, lambda: model(tokens), steps)


def tiny_operations(count: int) -> Work:
    model, state = Recurrence(count // 3), torch.randn(16)
    return with_adam(model, lambda: model(state), 1)


LOOPS: dict[str, tuple[Callable[[], Work], tuple[Variant, ...]]] = {
    "3-layer MLP of width 64, 1,000 steps": (partial(mlp, 1000), (watched, traced)),
    "2-layer Transformer of width 256, 40 steps": (partial(transformer, 2, 40), (watched,)),
    "12-layer Transformer, 3 steps": (partial(transformer, 12, 3), (traced,)),
    "3,000 tiny operations, 1 step": (partial(tiny_operations, 3000), (traced,)),
}


def seconds(work: Work, variant: Variant) -> float:
    gc.collect()
    start = time.process_time()
    variant(work)
    return time.process_time() - start


def print_times(rounds: int) -> None:
    print_header("time", "plain", "watch", "trace", "anomaly mode")
    for name, (make, ours) in LOOPS.items():
        best = dict.fromkeys((plain, *ours, anomaly_mode), math.inf)
        for _ in range(rounds):
            for variant in best:
                best[variant] = min(best[variant], seconds(make(), variant))
        columns = (watched, traced, anomaly_mode)
        ratios = (times(best[each] / best[plain]) if each in best else "" for each in columns)
        print_row(name, f"{best[plain]:.2f} s", *ratios)


def validation(batches: int) -> Work:
    model = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 1))

    def work() -> None:
        model(torch.randn(4, 8)).sum().backward()
        for _ in range(batches):
            model(torch.randn(1024, 8)).mean().item()

    return work


def model_each_round(rounds: int) -> Work:
    base = nn.Linear(512, 512)

    def work() -> None:
        for _ in range(rounds):
            copy.deepcopy(base)(torch.randn(1, 512)).sum().backward()

    return work


def inner_loop(steps: int) -> Work:
    def work() -> None:
        fast = torch.ones(4, requires_grad=True)
        for _ in range(steps):
            (gradient,) = torch.autograd.grad((fast**2).sum(), fast, create_graph=True)
            fast = fast - 0.001 * gradient
        fast.sum().backward()

    return work


def dead_parameters(count: int) -> Work:
    weights = [torch.full((4,), -1.0, requires_grad=True) for _ in range(count)]
    return lambda: torch.stack([each.relu().sum() for each in weights]).sum().backward()


def written_rows(count: int) -> Work:
    def work() -> None:
        weight, out = torch.ones(256, requires_grad=True), torch.zeros(count, 256)
        for row in range(count):
            out[row] = weight * 0.001
        out.sum().backward()

    return work


def stepped(work: Work) -> None:
    with al.trace() as trace:
        work()
    trace.stepper().run()


def tiny_steps(steps: int) -> Work:
    weight = torch.ones(4, requires_grad=True)

    def work() -> None:
        for _ in range(steps):
            weight.grad = None
            weight.sum().backward()

    return work


SHAPES: dict[str, tuple[Callable[[int], Work], Variant, int]] = {
    "trace: validation batches without `no_grad`": (validation, traced, 40),
    "trace: a new model in each round": (model_each_round, traced, 20),
    "trace: steps of an inner `autograd.grad` loop": (inner_loop, traced, 40),
    "trace: parameters with a zero gradient": (dead_parameters, traced, 200),
    "stepper: rows written by `out[i] = …`": (written_rows, stepped, 50),
    "watch: steps": (tiny_steps, watched, 1500),
}


def cost(make: Callable[[], Work], variant: Variant) -> tuple[float, float]:
    """Seconds, and the megabytes by which the work raises the peak of a new process."""
    prepare()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = seconds(make(), variant)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return taken, grown / (1e6 if sys.platform == "darwin" else 1e3)


def print_memory() -> None:
    make = partial(transformer, 12, 10)
    alone, ours = (in_new_process(cost, make, variant)[1] for variant in (plain, watched))
    print_header("peak memory", "plain", "watch")
    print_row("12-layer Transformer of width 256, 10 steps", f"{alone:.0f} MB", times(ours / alone))


def print_scaling(shapes: dict[str, tuple[Callable[[int], Work], Variant, int]]) -> None:
    print_header("scaling", "N", "time at 10 N", "memory at N", "memory at 10 N")
    for name, (make, variant, size) in shapes.items():
        small, large = (in_new_process(cost, partial(make, n), variant) for n in (size, 10 * size))
        memory = (f"{each[1]:.0f} MB" for each in (small, large))
        print_row(name, f"{size:,}", times(large[0] / small[0]), *memory)


def prepare() -> None:
    """Load all that the first use of an optimizer and of the lens would."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    watched(mlp(3))
    stepped(written_rows(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="timings to take the best of")
    parser.add_argument("--million", action="store_true", help="only watch a million steps")
    arguments = parser.parse_args()
    print(f"torch {torch.__version__}, one CPU thread")
    if arguments.million:
        print_scaling({"watch: steps": (tiny_steps, watched, 100_000)})
        return
    print_memory()
    print_scaling(SHAPES)
    prepare()
    print_times(arguments.rounds)


if __name__ == "__main__":
    main()
