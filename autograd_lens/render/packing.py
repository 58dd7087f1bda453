"""The parts of a saved lens that the page unpacks only when it needs them."""

from __future__ import annotations

import base64
import gzip
import itertools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from autograd_lens.graph.json_values import to_json
from autograd_lens.graph.storage import compact_json
from autograd_lens.render.tensor_pages import TensorPage, tensor_page

_LARGEST_PLAIN = 100_000
"""Characters. Smaller parts stay readable, so that anyone can see what a file gives away."""
_MOST_WHOLE = 256
_MOST_SLICES = 16
_MOST_CELLS = 500_000
_SHORTEST_SIDE, _LONGEST_SIDE = 8, 64


def plain(value: object) -> Any:
    """Strict JSON, as the views' ``decode`` reads it."""
    return to_json(value, {np.ndarray: _array})


def pack(value: object) -> Any:
    """For ``unpack`` in ``offline/packing.ts``."""
    contents = plain(value)
    text = compact_json(contents)
    if len(text) <= _LARGEST_PLAIN:
        return contents
    packed = gzip.compress(text.encode("utf-8", "backslashreplace"), 6, mtime=0)
    return {"$gzip": base64.b64encode(packed).decode()}


class TensorStore:
    """Slices of tensors, each stored once: a gradient that one node sends, the next one gets."""

    def __init__(self, large_tensors: int) -> None:
        """The more large tensors there are to come, the coarser the picture of each."""
        side = math.isqrt(_MOST_CELLS // max(large_tensors, 1))
        self._side = min(max(side, _SHORTEST_SIDE), _LONGEST_SIDE)
        self._numbers: dict[Hashable, int] = {}
        self.slices: list[list[TensorPage]] = []

    def first_slice(self, tensor: torch.Tensor) -> TensorPage:
        return tensor_page(tensor, longest=self._side) if is_large(tensor) else tensor_page(tensor)

    def add(self, tensor: torch.Tensor) -> int:
        """Its index in ``slices``. A small tensor is stored whole, so that a quiz can judge it."""
        pages = [first := self.first_slice(tensor)]
        if 1 < math.prod(first.shape[:-2]) <= _MOST_SLICES and not is_large(tensor):
            indices = map(list, itertools.product(*map(range, first.shape[:-2])))
            pages += [tensor_page(tensor, index) for index in indices if index != first.index]
        number = self._numbers.setdefault(tuple(map(_contents, pages)), len(self.slices))
        if number == len(self.slices):
            self.slices.append(pages)
        return number


def is_large(tensor: torch.Tensor | tuple[int, ...]) -> bool:
    return (math.prod(tensor) if isinstance(tensor, tuple) else tensor.numel()) > _MOST_WHOLE


def _contents(page: TensorPage) -> Hashable:
    arrays = (each.tobytes() for each in (page.values, page.imaginary) if each is not None)
    return repr((page.shape, page.dtype, page.index, page.summary, page.histogram)), *arrays


def _array(values: np.ndarray) -> dict[str, object]:
    return {"shape": values.shape, "data": values.ravel().tolist()}
