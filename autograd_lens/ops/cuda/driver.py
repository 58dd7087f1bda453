"""The few calls of CUDA's driver API that load and launch a kernel."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any

from autograd_lens.ops.cuda.nvrtc import CudaError

_MULTIPROCESSOR_COUNT, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76


class Gpu:
    """One device, in the primary context, which is the one that torch uses."""

    def __init__(self, index: int, driver: str | None = None) -> None:
        driver = driver or ("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        try:
            self._driver = ctypes.CDLL(driver)
        except OSError as error:
            raise CudaError(f"The CUDA driver did not load: {error}") from None
        self._driver.cuLaunchKernel.argtypes = (c_void_p, *[c_uint] * 7, *[c_void_p] * 3)
        self.index = index
        self._device, self._context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self._device), index)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        self.capability = 10 * self._ask(_CAPABILITY_MAJOR) + self._ask(_CAPABILITY_MINOR)
        self.multiprocessors = self._ask(_MULTIPROCESSOR_COUNT)

    def load(self, image: bytes, name: str) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        with self._current():
            self._call("cuModuleLoadData", byref(module), image)
            self._call("cuModuleGetFunction", byref(function), module, name.encode())
        return function

    def launch(
        self, function: c_void_p, blocks: int, threads: int, stream: int, arguments: Sequence[Any]
    ) -> None:
        """Queue the kernel on ``stream``. ``arguments`` are ctypes values, and are copied."""
        addresses = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        geometry = (blocks, 1, 1, threads, 1, 1)
        with self._current():
            self._call("cuLaunchKernel", function, *geometry, 0, stream, addresses, None)

    @contextmanager
    def _current(self) -> Iterator[None]:
        # The calling thread may be on another device, or on none yet.
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _ask(self, attribute: int) -> int:
        value = c_int()
        self._call("cuDeviceGetAttribute", byref(value), attribute, self._device)
        return value.value

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            text = c_char_p()
            self._driver.cuGetErrorString(status, byref(text))
            raise CudaError(f"{function}: {(text.value or b'unknown error').decode()} ({status})")
