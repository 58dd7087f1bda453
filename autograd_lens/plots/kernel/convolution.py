"""A resize by a whole factor, written as a convolution."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from autograd_lens.plots.kernel.curves import as_fraction
from autograd_lens.plots.kernel.resize import Axis, Resize, probe, same

MAX_TAPS = 256


@dataclass(frozen=True)
class Filter:
    """One axis of the convolution. ``start`` is where a transposed one's result is cut from."""

    taps: list[float]
    stride: int
    padding: tuple[int, int]
    start: int


def _filter(axis: Axis, transposed: bool) -> Filter | None:
    """The taps far from any border, if sliding them along the whole axis gives the resize."""
    factor = 1 / axis.step if transposed and axis.step else axis.step
    stride = round(factor)
    if not 1 <= stride <= MAX_TAPS or not math.isclose(factor, stride):
        return None
    long = axis.lengthened(16 * stride if transposed else 16)
    middle = (long.in_size if transposed else long.out_size) // 2
    weights = long.sources(middle) if transposed else long.taps(middle)
    if not weights or max(weights) - min(weights) >= MAX_TAPS:
        return None
    taps = [weights.get(index, 0.0) for index in range(min(weights), max(weights) + 1)]
    first = min(weights) - stride * middle
    if transposed:
        before = max(0, (first + len(taps) - 1) // stride)
        after = max(0, (axis.out_size - 1 - first) // stride - (axis.in_size - 1))
        found = Filter(taps, stride, (before, after), stride * before - first)
    else:
        after = stride * (axis.out_size - 1) + first + len(taps) - axis.in_size
        found = Filter(taps, stride, (-first, after), 0)
    signal = probe(axis.in_size, torch.device("cpu"))
    result = _convolve(found, signal, axis, transposed)
    if axis.antialias:
        result = result / _convolve(found, torch.ones_like(signal), axis, transposed)
    return found if same(result, axis.probed.cpu()) else None


def _convolve(found: Filter, signal: torch.Tensor, axis: Axis, transposed: bool) -> torch.Tensor:
    padded = F.pad(signal, found.padding, "constant" if axis.antialias else "replicate")
    convolve = F.conv_transpose1d if transposed else F.conv1d
    result = convolve(padded, signal.new_tensor([[found.taps]]), stride=found.stride)
    return result[:, found.start : found.start + axis.out_size]


def _written(taps: list[float], mode: str) -> str:
    fraction = as_fraction(taps, mode)
    if fraction is None:
        return f"x.new_tensor([{', '.join(f'{tap:.9g}' for tap in taps)}])"
    numerators, denominator = fraction
    return f"x.new_tensor({numerators})" + (f" / {denominator}" if denominator > 1 else "")


def convolution_code(resize: Resize) -> str | None:
    """Code that computes the resize ``y`` of a batch ``x``, borders included; None if none does."""
    transposed = any(axis.step < 1 for axis in resize.axes)
    found = {axis: _filter(axis, transposed) for axis in set(resize.axes)}
    filters = [each for axis in resize.axes if (each := found[axis])]
    count = resize.dimensions
    if len(filters) < count:
        return None
    written = [_written(each.taps, resize.mode) for each in filters]
    letters = "dhw"[-count:]
    names = ["taps"] * count if len(set(written)) == 1 else [f"taps_{axis}" for axis in letters]
    lines = [f"{name} = {taps}" for name, taps in dict(zip(names, written, strict=True)).items()]
    kernel = {
        1: names[0],
        2: f"torch.outer({', '.join(names)})",
        3: f'torch.einsum("d,h,w->dhw", {", ".join(names)})',
    }[count]
    lines.append(f"weight = {kernel}.expand(x.shape[1], 1{', -1' * count})")

    padding = tuple(side for each in reversed(filters) for side in each.padding)
    strides = tuple(each.stride for each in filters)
    stride = strides[0] if len(set(strides)) == 1 else strides
    cuts = ", ".join(
        f"{each.start}:{each.start + size}"
        for each, size in zip(filters, resize.out_size, strict=True)
    )
    function = f"F.conv{'_transpose' if transposed else ''}{count}d"
    arguments = f"weight, stride={stride}, groups=x.shape[1])" + (f"[..., {cuts}]" * transposed)
    if resize.antialias:
        lines += [
            "def convolve(image):",
            f"    return {function}(F.pad(image, {padding}), {arguments}",
            "y = convolve(x) / convolve(torch.ones_like(x))  # rescales the border taps",
        ]
    elif any(padding):
        lines.append(f'padded = F.pad(x, {padding}, mode="replicate")')
        lines.append(f"y = {function}(padded, {arguments}")
    else:
        lines.append(f"y = {function}(x, {arguments}")
    return "\n".join(lines)
