"""One slice of a tensor, small enough to send and draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F

from autograd_lens.errors import ArgumentError, UnavailableError
from autograd_lens.graph.records import Summary, TensorInfo
from autograd_lens.ops.statistics import measure

_LONGEST_SIDE = 256
_MOST_PRINTED = 144
_MOST_DENSE = 2**24
_BINS = 41
_CHUNK = 2**20


@dataclass(frozen=True, slots=True)
class Histogram:
    """Counts of a whole tensor's finite values, in equal bins from ``low`` to ``high``."""

    low: float
    high: float
    counts: list[int]


@dataclass(frozen=True, slots=True)
class TensorPage:
    """The last two axes of a tensor, at ``index`` along the others."""

    shape: tuple[int, ...]
    dtype: str
    summary: Summary
    index: list[int]
    values: np.ndarray
    """Rows by columns. Each stands for a block of ``block`` elements."""
    block: tuple[int, int] = (1, 1)
    printed: bool = True
    """True where the slice is small enough to read as numbers."""
    imaginary: np.ndarray | None = None
    histogram: Histogram | None = None
    notes: list[str] = field(default_factory=list)


def tensor_info(tensor: torch.Tensor) -> TensorInfo:
    shape = (tensor.size(0),) if tensor.is_nested else tuple(tensor.shape)
    return TensorInfo(shape, str(tensor.dtype).removeprefix("torch."), str(tensor.device))


def summary_of(tensor: torch.Tensor) -> Summary:
    return Summary(*measure(tensor.detach()).result())


def tensor_page(
    tensor: torch.Tensor, index: Sequence[int] | None = None, longest: int = _LONGEST_SIDE
) -> TensorPage:
    """By default the first slice that has a NaN or Inf, else the first that is not all zeros."""
    tensor, notes = _dense(tensor.detach())
    summary = summary_of(tensor)
    leading = tensor.shape[:-2]
    shape, dtype = tuple(tensor.shape), tensor_info(tensor).dtype
    if tensor.numel() == 0:
        return TensorPage(shape, dtype, summary, [], np.zeros((0, 0)), notes=["It is empty."])
    if index is None:
        index = _telling_slice(tensor, summary)
    if len(index) != len(leading) or not all(
        isinstance(at, int) and 0 <= at < size for at, size in zip(index, leading, strict=True)
    ):
        raise ArgumentError(f"There is no slice {list(index)}. The axes have sizes {[*leading]}.")

    plane = torch.atleast_2d(tensor[tuple(index)]).cpu()
    printed = plane.numel() <= _MOST_PRINTED and (tensor.dim() < 2 or max(plane.shape) <= 16)
    imaginary = None
    if plane.is_complex() and printed:
        plane, imaginary = plane.real, plane.imag.resolve_neg().double().numpy()
    elif plane.is_complex():
        plane = plane.abs()
        notes.append("The plots show magnitudes.")
    rows, columns = (math.ceil(size / longest) for size in plane.shape)
    if rows * columns > 1:
        notes.append(f"Each cell shows the largest in magnitude of {rows}×{columns} elements.")
    values = _thin(plane.resolve_neg().double(), (rows, columns)).numpy()
    histogram = None if printed else _histogram(tensor, summary)
    return TensorPage(
        shape,
        dtype,
        summary,
        [*index],
        values,
        (rows, columns),
        printed,
        imaginary,
        histogram,
        notes,
    )


def _dense(tensor: torch.Tensor) -> tuple[torch.Tensor, list[str]]:
    if tensor.is_meta:
        raise UnavailableError("A meta tensor has a shape but no values. Trace on a real device.")
    if tensor.is_nested:
        flat = torch.cat([part.flatten() for part in tensor.unbind()])
        return flat, ["It is nested: its parts are shown end to end."]
    if tensor.is_quantized:
        return tensor.dequantize(), ["It is quantized: these are the values that it stands for."]
    if tensor.layout == torch.strided:
        return tensor.resolve_conj(), []
    if tensor.is_mkldnn or tensor.numel() <= _MOST_DENSE:
        return tensor.to_dense(), []
    return tensor.to_sparse().coalesce().values(), ["It is sparse: these are its stored values."]


def _telling_slice(tensor: torch.Tensor, summary: Summary) -> list[int]:
    if tensor.dim() <= 2 or not (summary.zeros or summary.state == "non-finite"):
        return [0] * len(tensor.shape[:-2])
    telling = ~tensor.isfinite() if summary.state == "non-finite" else tensor != 0
    position = int(telling.flatten().byte().argmax())
    return [int(at) for at in np.unravel_index(position, tuple(tensor.shape))[:-2]]


def _thin(plane: torch.Tensor, block: tuple[int, int]) -> torch.Tensor:
    """Taking every n-th element would lose the one NaN or spike that the user is looking for."""
    if block == (1, 1):
        return plane
    size = plane.abs().nan_to_num(nan=math.inf, posinf=math.inf)
    _, chosen = F.max_pool2d(size[None], block, ceil_mode=True, return_indices=True)
    return plane.flatten()[chosen[0]]


def _histogram(tensor: torch.Tensor, summary: Summary) -> Histogram | None:
    low, high = summary.min, summary.max
    if not (low < high and math.isfinite(high - low)):
        return None
    counts = torch.zeros(_BINS, dtype=torch.int64, device="cpu")
    for chunk in tensor.flatten().split(_CHUNK):
        values = (chunk.abs() if chunk.is_complex() else chunk).cpu().double()
        bins = (values[values.isfinite()] - low) / (high - low) * _BINS
        counts += bins.long().clamp(0, _BINS - 1).bincount(minlength=_BINS)
    return Histogram(low, high, counts.tolist())
