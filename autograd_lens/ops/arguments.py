"""Checks that every argument passes before a pointer reaches native code."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autograd_lens.errors import ArgumentError

WORKING_DTYPE = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}
RESIZE_MODES = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "lanczos": (2,),
    "trilinear": (3,),
}
"""The numbers of spatial axes that each mode accepts."""

# The product of two sizes must fit in 64 bits.
_LONGEST_AXIS = 2**31 - 1

# Native code receives a position in these tuples.
SAMPLING_MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise ArgumentError(f"{name} is a {type(value).__name__}. Pass a torch.Tensor.")


def check_dense_float(name: str, value: Any) -> None:
    check_tensor(name, value)
    if value.layout != torch.strided or value.is_nested:
        raise ArgumentError(f"{name} is sparse or nested. Pass a dense tensor.")
    if value.dtype not in WORKING_DTYPE:
        raise ArgumentError(
            f"{name} has dtype {value.dtype}. Cast it to float16, bfloat16, float32 or float64."
        )


def check_storage(name: str, value: Tensor) -> None:
    """Refuse a tensor whose memory has been taken away, as sharded training does to parameters."""
    if not (value.is_cpu or value.is_cuda) or not value.numel():
        return
    if value.is_contiguous():
        span = value.numel()
    else:
        span = 1 + sum((n - 1) * step for n, step in zip(value.shape, value.stride(), strict=True))
    needed = (value.storage_offset() + span) * value.element_size()
    held = value.untyped_storage().nbytes()
    if held < needed:
        raise ArgumentError(
            f"{name} needs {needed} bytes, but its storage was resized to {held}. "
            "Pass a tensor that still has its values."
        )


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} is {value!r}. Choose one of {', '.join(choices)}.")


def check_flag(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, bool):
        raise ArgumentError(f"{name} is {value!r}. Pass True or False.")


def whole_numbers(name: str, values: Any) -> list[int]:
    try:
        return [v if isinstance(v, (int, torch.SymInt)) else operator.index(v) for v in values]  # type: ignore[misc]
    except TypeError:
        raise ArgumentError(f"{name} is {values!r}. Pass a sequence of integers.") from None


def scale_factors(values: Sequence[Any]) -> list[float]:
    for value in values:
        is_number = isinstance(value, numbers.Real) or (
            isinstance(value, Tensor) and value.numel() == 1
        )
        if not (is_number and 0 < float(value) < math.inf):
            raise ArgumentError(f"scale_factor holds {value!r}. Pass positive, finite numbers.")
    return [float(value) for value in values]


def check_image_shape(name: str, shape: Sequence[int]) -> None:
    if not 3 <= len(shape) <= 5:
        raise ArgumentError(
            f"{name} is {tuple(shape)}. Pass (batch, channels) and one to three spatial sizes."
        )


def check_resize(
    in_sizes: Sequence[int],
    out_sizes: Sequence[int],
    scales: Sequence[float] | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> None:
    """Check the spatial sizes and the options of a resize against each other."""
    check_choice("mode", mode, tuple(RESIZE_MODES))
    axes = len(in_sizes)
    if len(out_sizes) != axes or (scales is not None and len(scales) != axes):
        raise ArgumentError(
            f"The input has {axes} spatial axes. Pass one size or scale factor for each."
        )
    if axes not in RESIZE_MODES[mode]:
        fitting = ", ".join(name for name, counts in RESIZE_MODES.items() if axes in counts)
        raise ArgumentError(
            f"mode={mode!r} does not resize a {axes + 2}-D tensor. Choose one of {fitting}."
        )
    # As in torch, only area averaging may give an empty result.
    least = 0 if mode == "area" else 1
    if any(size < 1 for size in in_sizes) or any(size < least for size in out_sizes):
        raise ArgumentError(
            f"Cannot resize {tuple(in_sizes)} to {tuple(out_sizes)}. "
            "Every spatial size must be at least 1."
        )
    if any(size > _LONGEST_AXIS for size in (*in_sizes, *out_sizes)):
        raise ArgumentError(f"A spatial size is too large. The limit is {_LONGEST_AXIS}.")
    if scales is not None:
        scale_factors(scales)
    if antialias and mode not in ("bilinear", "bicubic", "lanczos"):
        raise ArgumentError(
            f"mode={mode!r} has no antialiasing. Use bilinear, bicubic or lanczos, or drop it."
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ArgumentError("mode='lanczos' needs antialias=True and align_corners=False.")


def check_sampling(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    check_dense_float("input", input)
    check_dense_float("grid", grid)
    check_choice("mode", mode, SAMPLING_MODES)
    check_choice("padding_mode", padding_mode, PADDING_MODES)
    if input.dim() != 4 or input.shape[2] < 1 or input.shape[3] < 1:
        raise ArgumentError(
            f"input has shape {tuple(input.shape)}. "
            "Pass (batch, channels, height, width), with at least one pixel."
        )
    if grid.dim() != 4 or grid.shape[3] != 2 or grid.shape[0] != input.shape[0]:
        raise ArgumentError(
            f"grid has shape {tuple(grid.shape)}. Pass ({input.shape[0]}, height, width, 2)."
        )
    if (input.dtype, input.device) != (grid.dtype, grid.device):
        raise ArgumentError(
            f"input is {input.dtype} on {input.device}, but grid is {grid.dtype} on "
            f"{grid.device}. Use grid.to(input)."
        )
