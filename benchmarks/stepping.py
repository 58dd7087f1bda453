"""The stepper's time and memory for ``out[i] = ...`` at N and 10 N rows, beside torch's backward.

Each node of that graph passes on the whole buffer, so keeping every gradient would be quadratic.
"""

from __future__ import annotations

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

import autograd_lens as al

WIDTH = 256
ROWS = (200, 2000)


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def filled_buffer(rows: int) -> torch.Tensor:
    weight, out = torch.ones(WIDTH, requires_grad=True), torch.zeros(rows, WIDTH)
    for row in range(rows):
        out[row] = weight * 0.001
    return out.sum()


def measure(rows: int) -> str:
    loss, started = filled_buffer(rows), time.process_time()
    loss.backward()
    plain = time.process_time() - started
    with al.trace() as trace:
        filled_buffer(rows).backward()
    stepper = trace.stepper()
    before, started = peak_megabytes(), time.process_time()
    stepper.run()
    ratio, grown = (time.process_time() - started) / plain, peak_megabytes() - before
    everything = rows * rows * WIDTH * 4 / 1e6
    return f"| {rows:,} | {ratio:.1f}× | {grown:.0f} MB | {everything:,.0f} MB |"


def main() -> None:
    print("| rows | time, against backward() | growth of peak memory | size of all gradients |")
    print("|---|---|---|---|")
    # A process for each size, because peak memory never falls.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        print(*pool.map(measure, ROWS), sep="\n")


if __name__ == "__main__":
    main()
