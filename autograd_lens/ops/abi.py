"""The structs of csrc/, which the CPU library and the CUDA kernels both take."""

from __future__ import annotations

import ctypes
import math
import struct
from functools import lru_cache

import torch
from torch import Tensor

from autograd_lens.ops import taps
from autograd_lens.ops.arguments import PADDING_MODES, SAMPLING_MODES

VERSION = 1
MAX_AXES = 8

ELEMENTS = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.uint8: 4,
    torch.bool: 4,
    torch.int8: 5,
    torch.int16: 6,
    torch.int32: 7,
    torch.int64: 8,
}

Numbers = tuple[int, float, float, float, float, int, int, int]
"""count, min, max, mean, norm, zeros, nans, infs"""

unpack_summary = struct.Struct("q4d3q").unpack


class Summary(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_int64),
        *((name, ctypes.c_double) for name in ("min", "max", "mean", "norm")),
        *((name, ctypes.c_int64) for name in ("zeros", "nans", "infs")),
    )

    def result(self) -> Numbers:
        return unpack_summary(self)


class Layout(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("count", "repeat", "axes")),
        *((name, ctypes.c_int64 * MAX_AXES) for name in ("size", "stride")),
    )


class Band(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("offsets", "columns", "weights")),
        *((name, ctypes.c_int64) for name in ("sources", "targets")),
    )


class Sampling(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("batch", "channels", "height", "width", "points")),
        *((name, ctypes.c_int64) for name in ("mode", "padding", "align_corners")),
    )


def type_name(dtype: torch.dtype) -> str:
    """The suffix of the kernels for ``dtype``."""
    return "uint8" if dtype == torch.bool else str(dtype).removeprefix("torch.")


def with_layout(x: Tensor) -> tuple[Tensor, Layout]:
    """``x``, which is not empty, and its layout. Copies ``x`` only if it has too many axes."""
    layout = _layout(x.shape, x.stride())
    return (x, layout) if layout is not None else with_layout(x.contiguous())


@lru_cache(maxsize=1024)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout | None:
    # Statistics ignore order, so axes can be sorted and joined, and expanded ones dropped.
    sizes: list[int] = []
    steps: list[int] = []
    for step, size in sorted(zip(strides, shape, strict=True)):
        if size == 1 or step == 0:
            continue
        if sizes and step == sizes[-1] * steps[-1]:
            sizes[-1] *= size
        else:
            sizes.append(size)
            steps.append(step)
    if len(sizes) > MAX_AXES:
        return None
    count = math.prod(sizes)
    repeat = math.prod(shape) // count
    return Layout(count, repeat, len(sizes) or 1, tuple(sizes or [1]), tuple(steps or [1]))


def band_struct(matrix: taps.Band) -> Band:
    """It points into ``matrix``, which the caller keeps alive."""
    return Band(*(table.data_ptr() for table in matrix[:3]), matrix.sources, matrix.targets)


def sampling_struct(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Sampling | None:
    """None for an image too large for the kernels' 32-bit offsets and float32 positions."""
    height, width = input.shape[2:]
    if height * width >= 2**31 or max(height, width) > 2**24:
        return None
    options = SAMPLING_MODES.index(mode), PADDING_MODES.index(padding_mode), align_corners
    return Sampling(*input.shape, grid.shape[1] * grid.shape[2], *options)
