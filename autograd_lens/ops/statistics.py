"""One-pass statistics of a tensor: ``summarize`` for users, ``measure`` for the tracer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from autograd_lens.errors import ArgumentError, UnavailableError
from autograd_lens.ops import abi, arguments, backends, twins
from autograd_lens.ops.abi import ELEMENTS, Numbers

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_SMALL = 1 << 15
"""Up to this many elements, the library uses one thread anyway."""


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


def summarize(x: Tensor) -> Statistics:
    """Minimum, maximum, mean and norm of the finite values, and counts of zeros, NaNs and Infs.

    The results are Python numbers. Complex values count by their magnitude, and a sparse tensor
    includes the zeros that it does not store.
    """
    if is_dynamo_compiling():
        return Statistics(*_Pending(torch.ops.autograd_lens.summarize(x)).result())
    return tuple.__new__(Statistics, measure(x).result())


def measure(x: Tensor) -> Measurement:
    """Start ``summarize`` without the dispatcher, and without waiting for a GPU.

    Raises UnavailableError for a tensor that has no values to read.
    """
    if _summarize_small and type(x) in _PLAIN_TYPES and x.is_cpu:
        try:
            count = x.numel()
            if count <= _SMALL and x.is_contiguous() and not x.is_neg():
                address = x.data_ptr()
                # Without memory behind it, the address is just the offset in bytes.
                if address > 8 * x.storage_offset():
                    return _summarize_small(address, count, ELEMENTS[x.dtype])
        except (KeyError, RuntimeError):
            pass  # A rare dtype or layout.
    return _measure_any(x)


def as_tensor(measurement: Measurement, device: torch.device) -> Tensor:
    """The eight numbers as float64 on ``device``, without waiting if they are there already."""
    if isinstance(measurement, _Pending):
        return measurement.numbers
    return torch.tensor(measurement.result(), dtype=torch.float64, device=device)


_summarize_small: Callable[[int, int, int], abi.Summary] | None = None


def _measure_any(x: Tensor) -> Measurement:
    global _summarize_small
    arguments.check_tensor("x", x)
    if not (type(x) in _PLAIN_TYPES and x.dtype in ELEMENTS and _is_readable(x)):
        return _measure_unusual(x)
    try:
        arguments.check_storage("The tensor", x)
    except ArgumentError as error:
        raise UnavailableError(str(error)) from None
    kernels = backends.kernels_for(x.device)
    if x.is_cpu:
        _summarize_small = getattr(kernels, "summarize_small", None)
    outcome = kernels.summarize(x)
    return _Pending(outcome) if isinstance(outcome, Tensor) else outcome


def _is_readable(x: Tensor) -> bool:
    """Whether ``x`` has memory of its own that holds its values as they are."""
    try:
        return x.layout == torch.strided and not (x.is_nested or x.is_neg()) and x.data_ptr() != 0
    except RuntimeError:
        return False


def _measure_unusual(x: Tensor) -> Measurement:
    """Reduce ``x`` to a plain tensor of real numbers, one peculiarity at a time."""
    functorch = torch._C._functorch
    if functorch.is_batchedtensor(x) or functorch.is_legacy_batchedtensor(x):
        raise UnavailableError("A tensor inside vmap stands for many. Summarize it outside.")
    if functorch.is_gradtrackingtensor(x):
        with torch._C._DisableFuncTorch():
            return measure(functorch.get_unwrapped(x))
    if x.is_meta or isinstance(x, torch._subclasses.FakeTensor):
        raise UnavailableError("A meta or fake tensor has no values. Pass a real one.")
    x = x.detach()
    if x.is_nested:
        return measure(torch.cat([part.flatten() for part in x.unbind()] or [torch.empty(0)]))
    if x.numel() == 0 or x._is_zerotensor():
        return _WithZeros(_Known((0, math.nan, math.nan, math.nan, math.nan, 0, 0, 0)), x.numel())
    if x.is_mkldnn:
        return measure(x.to_dense())
    if x.layout != torch.strided:
        stored = x.coalesce().values() if x.is_sparse else x.values()
        return _WithZeros(measure(stored), x.numel() - stored.numel())
    if x.is_quantized:
        return measure(x.dequantize())
    if x.is_neg():
        return measure(x.resolve_neg())
    foreign = not (x.is_cpu or x.is_cuda)
    if foreign:
        backends.kernels_for(x.device)  # For its warning.
    if foreign or type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        # The device or subclass decides what its memory means, so only its operators may read it.
        return _Pending(twins.summarize(x.abs() if x.is_complex() else x))
    if not _is_readable(x):
        raise UnavailableError("The tensor has no memory of its own. Pass one that holds values.")
    if type(x) is not Tensor:
        return measure(x.as_subclass(Tensor))
    if x.is_complex():
        return measure(x.to(torch.complex128).abs())
    try:
        return measure(x.float() if x.is_floating_point() else x.double())
    except RuntimeError:
        raise UnavailableError(f"torch cannot convert {x.dtype}. Unpack it first.") from None


class _Known(NamedTuple):
    numbers: Numbers

    def result(self) -> Numbers:
        return self.numbers


class _Pending:
    __slots__ = ("numbers", "stream")

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers
        self.stream = torch.cuda.current_stream(numbers.device) if numbers.is_cuda else None

    def result(self) -> Numbers:
        if self.stream is not None:
            self.stream.synchronize()  # The caller may be on another stream by now.
        count, low, high, mean, norm, zeros, nans, infs = self.numbers.tolist()
        return int(count), low, high, mean, norm, int(zeros), int(nans), int(infs)


class _WithZeros(NamedTuple):
    """Stored values, and a number of zeros that are only implied."""

    stored: Measurement
    implied: int

    def result(self) -> Numbers:
        count, low, high, mean, norm, zeros, nans, infs = self.stored.result()
        finite = count - nans - infs
        if self.implied and finite:
            low, high = min(low, 0.0), max(high, 0.0)
            mean *= finite / (finite + self.implied)
        elif self.implied:
            low = high = mean = norm = 0.0
        return count + self.implied, low, high, mean, norm, zeros + self.implied, nans, infs
