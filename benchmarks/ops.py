"""Times al.ops against ATen and against the memory floor, and prints Markdown tables.

    python benchmarks/ops.py [--device cuda] [--threads N] [--only summarize|resize|field]

Contenders take turns, and each keeps its best time. The floor is the time to read the inputs once
(``sum``) and write the outputs once (``fill_``) in memory that is already mapped.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from autograd_lens import ops

Call = Callable[[], object]
RESIZES = ((128, 256), (256, 128), (224, 640), (640, 224), (320, 640), (640, 320))


def best_times(calls: Sequence[Call], device: torch.device, seconds: float) -> list[float]:
    # Other programs interrupt long calls more often than short ones. Processor time leaves that
    # out, but it is the whole story only for one thread.
    alone = device.type == "cpu" and torch.get_num_threads() == 1 and sys.platform != "win32"
    clock = time.thread_time if alone else time.perf_counter

    def timed(call: Call, repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (clock() - start) / repeats

    for call in calls:
        timed(call, 1)
    best = [timed(call, 1) for call in calls]
    repeats = [math.ceil(1e-3 / first) for first in best]
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 2 or time.perf_counter() < deadline:
        best = [min(b, timed(c, r)) for b, c, r in zip(best, calls, repeats, strict=True)]
        rounds += 1
    return best


def floor(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Call:
    spare = [torch.empty_like(output) for output in outputs]
    return lambda: ([x.sum() for x in inputs], [x.fill_(1) for x in spare])


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.1f}×" if isinstance(c, float) else str(c) for c in cells), "|")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def separate_calls(x: Tensor) -> list[float]:
    finite = x[x.isfinite()]
    floats = [finite.min(), finite.max(), finite.mean(), finite.norm()]
    return [value.item() for value in (*floats, (x == 0).sum(), x.isnan().sum(), x.isinf().sum())]


def separate_calls_unmasked(x: Tensor) -> list[float]:
    floats = [x.min(), x.max(), x.mean(), x.norm()]
    return [value.item() for value in (*floats, (x == 0).sum(), x.isnan().sum(), x.isinf().sum())]


def bench_summarize(device: torch.device) -> None:
    print_header(
        "`summarize`, elements",
        "time",
        "speed-up on torch calls",
        "on calls that skip the finite mask",
        "time ÷ one `sum` (floor)",
    )
    for count in (8, 512, 4096, 1 << 15, 1 << 18, 1 << 21, 1 << 24):
        x = torch.randn(count, device=device)
        calls = [partial(f, x) for f in (ops.summarize, separate_calls, separate_calls_unmasked)]
        ours, masked, unmasked, one_sum = best_times([*calls, x.sum], device, 0.3)
        print_row(f"{count:,}", duration(ours), masked / ours, unmasked / ours, ours / one_sum)


def bench_resize(device: torch.device) -> None:
    print_header(
        "8×3 float32 images",
        "`interpolate_backward`",
        "speed-up on ATen",
        "time ÷ floor",
        "`interpolate`",
        "speed-up on ATen",
        "time ÷ floor",
    )
    backward_gains, forward_gains = [], []
    cases = itertools.product(("bilinear", "bicubic"), (False, True), RESIZES)
    for mode, antialias, (before, after) in cases:
        x = torch.randn(8, 3, before, before, device=device)
        grad = torch.randn(8, 3, after, after, device=device)
        options: dict[str, Any] = {"size": after, "mode": mode, "antialias": antialias}
        name = f"_upsample_{mode}2d_aa_backward" if antialias else f"upsample_{mode}2d_backward"
        calls: list[Call] = [
            partial(ops.interpolate_backward, grad, x.shape, **options),
            partial(getattr(torch.ops.aten, name), grad, grad.shape[2:], x.shape, False),
            floor([grad], [x]),
            partial(ops.interpolate, x, **options),
            partial(F.interpolate, x, **options),
            floor([x], [grad]),
        ]
        back, aten_back, back_floor, ahead, aten_ahead, ahead_floor = best_times(calls, device, 0.6)
        backward_gains.append(aten_back / back)
        forward_gains.append(aten_ahead / ahead)
        print_row(
            f"{mode}{' antialias' * antialias} {before}→{after}",
            *(duration(back), aten_back / back, back / back_floor),
            *(duration(ahead), aten_ahead / ahead, ahead / ahead_floor),
        )
    for title, combine in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        print_row(f"**{title}**", "", combine(backward_gains), "", "", combine(forward_gains), "")


def aten_field(
    image: Tensor, grid: Tensor, ones: Tensor, mode: int, padding: int, to_image: bool
) -> None:
    torch.ops.aten.grid_sampler_2d(image, grid, mode, padding, False)
    wanted = [to_image, True]
    torch.ops.aten.grid_sampler_2d_backward(ones, image, grid, mode, padding, False, wanted)


def bench_field(device: torch.device) -> None:
    print_header(
        "`grid_sample_field`, 8×1×256×256",
        "time",
        "speed-up on ATen's forward plus backward",
        "if that skips the image's gradient",
        "time ÷ floor",
    )
    image = torch.randn(8, 1, 256, 256, device=device)
    turn = torch.tensor([[0.95, -0.3, 0], [0.3, 0.95, 0]], device=device).expand(8, 2, 3)
    grid, ones = F.affine_grid(turn, list(image.shape), align_corners=False), torch.ones_like(image)
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    for mode, padding in itertools.product(modes, paddings):
        options = modes.index(mode), paddings.index(padding)
        calls: list[Call] = [
            partial(ops.grid_sample_field, image, grid, mode, padding),
            partial(aten_field, image, grid, ones, *options, True),
            partial(aten_field, image, grid, ones, *options, False),
            floor([image, grid], [image, grid]),
        ]
        ours, full, lean, lowest = best_times(calls, device, 0.4)
        print_row(f"{mode}, {padding}", duration(ours), full / ours, lean / ours, ours / lowest)


def main() -> None:
    tables = {"summarize": bench_summarize, "resize": bench_resize, "field": bench_field}
    parser = argparse.ArgumentParser(description="Time al.ops against ATen.")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--only", choices=tables)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    on_gpu = args.device.type == "cuda"
    hardware = (
        torch.cuda.get_device_name(args.device)
        if on_gpu
        else f"{torch.backends.cpu.get_cpu_capability()}, threads: {args.threads}"
    )
    print(f"torch {torch.__version__}, backend {ops.backend(args.device)}, {hardware}")
    for name in [args.only] if args.only else tables:
        tables[name](args.device)


if __name__ == "__main__":
    main()
