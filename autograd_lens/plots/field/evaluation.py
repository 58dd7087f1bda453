"""Values and autograd's gradients at many points, vectorised where the function allows."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograd_lens.errors import ArgumentError
from autograd_lens.plots.drawing import Array, array, vector
from autograd_lens.plots.field.functions import Function


@dataclass(frozen=True)
class Samples:
    values: Array
    """(n,)"""
    gradients: Array
    """(n, variables), zero where missing."""
    missing: Any
    """(n, variables) booleans: autograd knows no path from the value to that variable."""

    @staticmethod
    def joined(parts: Sequence[Samples]) -> Samples:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Samples(*(np.concatenate(column) for column in columns))


class Evaluator:
    """Runs one function. Use it inside ``running_user_code``.

    Every point gets the same random numbers, or differences between points would be all noise.
    """

    def __init__(
        self, function: Function, probes: Array, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.function, self.device, self.dtype = function, device, dtype
        self.precision = torch.finfo(dtype).eps
        self._vectorised: Callable[..., Any] | None = None
        self._generators = [torch.default_generator]
        if torch.cuda.is_initialized():
            self._generators += torch.cuda.default_generators
        self._seeds_python = True
        self._seed(0)
        before = self._random_states()
        expected = self.evaluate(probes)
        self._seeds_python = before[1] != self._random_states()[1]
        self.is_random = before != self._random_states()
        self._vectorised = self._find_vectorised(probes, expected)

    @property
    def is_vectorised(self) -> bool:
        return self._vectorised is not None

    def _seed(self, seed: int) -> None:
        for generator in self._generators:
            generator.manual_seed(seed)
        if self._seeds_python:
            random.seed(seed)
            np.random.seed(seed)

    def _random_states(self) -> tuple[Any, Any]:
        in_torch = [generator.get_state().numpy().tobytes() for generator in self._generators]
        _, keys, position, *_ = tuple(np.random.get_state())
        return in_torch, (random.getstate(), np.asarray(keys).tobytes(), position)

    def _find_vectorised(self, probes: Array, expected: Samples) -> Callable[..., Any] | None:
        """A way to do many points in one call, trusted only if it repeats the loop's results."""
        candidates = [torch.vmap(self._scalar, randomness="same")]
        if self.function.elementwise:
            candidates.append(self.function.call)
        for candidate in candidates:
            try:
                found = self._run(candidate, probes, True, 0)
            except Exception:
                continue
            pairs = zip(vars(found).values(), vars(expected).values(), strict=True)
            if all(np.allclose(a, b, 1e3 * self.precision, 1e-6, equal_nan=True) for a, b in pairs):
                return candidate
        return None

    def _scalar(self, *scalars: Tensor) -> Tensor:
        result = self.function.call(*scalars)
        if isinstance(result, int | float | np.number | np.ndarray):
            # A plain number has left the graph. That is a finding to draw, not a mistake.
            result = torch.as_tensor(result, device=self.device)
        if not isinstance(result, Tensor):
            raise _WrongResultError(f"a {type(result).__name__}. Return a tensor with one element")
        if result.numel() != 1:
            shape = tuple(result.shape)
            raise _WrongResultError(f"shape {shape}. Return one number, such as its .sum()")
        if result.is_complex():
            raise _WrongResultError("a complex number. Return a real one, such as its .abs()")
        return result.reshape(())

    def _run(self, call: Callable[..., Any], points: Array, gradients: bool, seed: int) -> Samples:
        """``points`` is (variables,) for a call on scalars, else (n, variables)."""
        self._seed(seed)
        # The leaves require a gradient even for values alone: the function may take one inside.
        leaves = [
            torch.tensor(column, dtype=self.dtype, device=self.device, requires_grad=True)
            for column in points.T
        ]
        values = call(*(leaf.clone() for leaf in leaves))
        if values.shape != points.shape[:-1]:
            raise _WrongResultError(f"shape {tuple(values.shape)}")
        if values.is_floating_point():
            self.precision = max(self.precision, torch.finfo(values.dtype).eps)
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if gradients and values.requires_grad:
            found = torch.autograd.grad(values.sum(), leaves, allow_unused=True)
        count = values.numel()
        columns = [np.zeros(count) if each is None else array(each).ravel() for each in found]
        missing = np.tile([each is None for each in found], (count, 1))
        return Samples(array(values).ravel(), np.stack(columns, axis=1), missing)

    def at_point(self, point: Array, *, gradients: bool = True, seed: int = 0) -> Samples:
        label = self.function.label
        try:
            return self._run(self._scalar, point, gradients, seed)
        except _WrongResultError as error:
            raise ArgumentError(f"At {vector(point)}, {label} returned {error}.") from None
        except Exception as error:
            raise ArgumentError(
                f"At {vector(point)}, {label} raised {type(error).__name__}: {error}\n"
                f"Its variables are {str(self.dtype).removeprefix('torch.')} tensors on "
                f"{self.device}. Mend it, or choose limits inside which it is defined."
            ) from error

    def _at_once(self, points: Array, gradients: bool) -> Samples | None:
        try:
            return self._run(self._vectorised, points, gradients, 0) if self._vectorised else None
        except Exception:
            # The loop finds out which point is at fault.
            return None

    def evaluate(self, points: Array) -> Samples:
        return self._at_once(points, True) or Samples.joined([self.at_point(p) for p in points])

    def values(self, points: Array) -> Array:
        """NaN where the function raises: a finite difference may step outside its domain."""
        if samples := self._at_once(points, False):
            return samples.values
        values = np.full(len(points), np.nan)
        for index, point in enumerate(points):
            try:
                values[index] = self.at_point(point, gradients=False).values[0]
            except ArgumentError:
                continue
        return values


class _WrongResultError(Exception):
    """The function ran, but gave no single real number."""
