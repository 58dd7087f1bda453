"""``interpolate`` and its transpose, with the arguments of ``F.interpolate``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autograd_lens.errors import ArgumentError
from autograd_lens.ops import arguments
from autograd_lens.ops.registration import resize


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize ``input`` as ``torch.nn.functional.interpolate`` does: ``W @ input``."""
    arguments.check_dense_float("input", input)
    arguments.check_image_shape("The shape of input", input.shape)
    out_sizes, scales = _resolve(
        input.shape[2:], size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    return resize(input, False, out_sizes, scales, mode, bool(align_corners), bool(antialias))


def interpolate_backward(
    grad_output: Tensor,
    input_shape: Sequence[int],
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """The gradient that ``interpolate`` sends to an input of ``input_shape``: ``Wᵀ @ grad_output``.

    The other arguments are those of the forward call. Without ``size`` and ``scale_factor``, the
    size is that of ``grad_output``. No forward pass runs, so this works under ``no_grad`` and
    ``inference_mode``. The result is differentiable to any order.
    """
    arguments.check_dense_float("grad_output", grad_output)
    arguments.check_image_shape("The shape of grad_output", grad_output.shape)
    shape = arguments.whole_numbers("input_shape", input_shape)
    if len(shape) != grad_output.dim():
        raise ArgumentError(
            f"input_shape is {tuple(shape)}, but grad_output has {grad_output.dim()} axes. "
            "Pass the whole shape of the input, with batch and channels."
        )
    if size is None and scale_factor is None:
        size = grad_output.shape[2:]
    out_sizes, scales = _resolve(
        shape[2:], size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    expected = (*shape[:2], *out_sizes)
    if grad_output.shape != expected:
        raise ArgumentError(
            f"grad_output has shape {tuple(grad_output.shape)}, but these arguments resize "
            f"{tuple(shape)} to {expected}. Pass the arguments of the forward call."
        )
    return resize(grad_output, True, shape[2:], scales, mode, bool(align_corners), bool(antialias))


def _resolve(
    in_sizes: Sequence[int],
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> tuple[list[int], list[float] | None]:
    """The output's spatial sizes, and the scale factors if they determine the coordinates."""
    arguments.check_flag("align_corners", align_corners)
    arguments.check_flag("recompute_scale_factor", recompute_scale_factor)
    arguments.check_flag("antialias", antialias)
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ArgumentError(f"mode={mode!r} has no corners to align. Leave align_corners out.")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("Pass exactly one of size and scale_factor.")
    scales = None
    if size is not None:
        if recompute_scale_factor:
            raise ArgumentError("recompute_scale_factor needs a scale_factor. Leave it out.")
        out_sizes = arguments.whole_numbers("size", _per_axis("size", size, len(in_sizes)))
    else:
        factors = arguments.scale_factors(_per_axis("scale_factor", scale_factor, len(in_sizes)))
        out_sizes = [torch.sym_int(n * f) for n, f in zip(in_sizes, factors, strict=True)]
        if not recompute_scale_factor and mode != "area":
            scales = factors
    arguments.check_resize(in_sizes, out_sizes, scales, mode, bool(align_corners), antialias)
    return out_sizes, scales


def _per_axis(name: str, value: Any, axes: int) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):  # torch 2.9 cannot compile a union.
        return [value] * axes
    if len(value) != axes:
        raise ArgumentError(
            f"{name} is {value!r}, but the input has {axes} spatial axes. "
            "Pass one number, or one for each axis."
        )
    return value
