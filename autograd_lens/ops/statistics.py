"""One-pass statistics of a tensor: ``summarize`` for users, ``measure`` for the tracer."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from autograd_lens.errors import UnavailableError
from autograd_lens.ops import arguments
from autograd_lens.ops.backends import kernels_for

Numbers = tuple[int, float, float, float, float, int, int, int]


class Statistics(NamedTuple):
    """The four floats cover the finite values, and are NaN without any."""

    count: int  # type: ignore[assignment]
    min: float
    max: float
    mean: float
    norm: float
    zeros: int
    nans: int
    infs: int


class Measurement(Protocol):
    def result(self) -> Numbers:
        """(count, min, max, mean, norm, zeros, nans, infs). Waits for the device."""


class _Pending:
    __slots__ = ("_implicit_zeros", "_numbers")

    def __init__(self, numbers: Tensor, implicit_zeros: int = 0) -> None:
        self._numbers, self._implicit_zeros = numbers, implicit_zeros

    def result(self) -> Numbers:
        count, low, high, mean, norm, zeros, nans, infs = self._numbers.tolist()
        extra, finite = self._implicit_zeros, count - nans - infs
        if extra and finite:
            low, high, mean = min(low, 0.0), max(high, 0.0), mean * (finite / (finite + extra))
        elif extra:
            low = high = mean = norm = 0.0
        return int(count) + extra, low, high, mean, norm, int(zeros) + extra, int(nans), int(infs)


def measure(x: Tensor) -> Measurement:
    x = x.detach()
    if x.is_meta:
        raise UnavailableError("A meta tensor has no values. Pass a tensor on a real device.")
    count = x.numel()
    if x.layout != torch.strided:
        x = x.coalesce().values() if x.is_sparse else x.values()
    if x.is_complex():
        x = x.to(torch.complex128).abs()
    return _Pending(kernels_for(x.device).summarize(x), count - x.numel())


def summarize(x: Tensor) -> Statistics:
    arguments.check_tensor("x", x)
    return Statistics(*measure(x).result())
