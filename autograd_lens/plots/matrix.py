"""The matrix of a resize along one axis."""

from __future__ import annotations

import torch

from autograd_lens.errors import ArgumentError
from autograd_lens.plots.arguments import DeviceLike, resolve_device
from autograd_lens.plots.kernel.resize import Resize

MAX_ENTRIES = 2**28


def interpolation_matrix(
    in_size: int,
    out_size: int | None = None,
    mode: str = "bicubic",
    *,
    scale_factor: float | None = None,
    align_corners: bool | None = None,
    antialias: bool = False,
    recompute_scale_factor: bool | None = None,
    device: DeviceLike = None,
) -> torch.Tensor:
    """The float64 matrix ``W`` of shape ``(out_size, in_size)`` that ``F.interpolate`` applies.

    Along one axis ``out = W @ x``, and the gradient is ``W.T @ grad_output``. An image is resized
    by ``W_rows @ image @ W_columns.T``. Give ``out_size`` or ``scale_factor``; the keywords are
    those of ``F.interpolate``.
    """
    if any(isinstance(size, list | tuple) for size in (in_size, out_size, scale_factor)):
        raise ArgumentError("The matrix is of one axis: pass single numbers, once for each axis.")
    axis = Resize.checked(
        in_size,
        out_size,
        mode,
        scale_factor=scale_factor,
        align_corners=align_corners,
        antialias=antialias,
        recompute_scale_factor=recompute_scale_factor,
        device=resolve_device(device),
    ).axis(-1)
    if axis.in_size * axis.out_size > MAX_ENTRIES:
        raise ArgumentError(
            f"A {axis.out_size} × {axis.in_size} matrix takes over 2 GB. al.ops.interpolate and "
            "al.ops.interpolate_backward apply W and its transpose without building it."
        )
    # One-hot vectors on the shorter side keep the work at the size of the result.
    if axis.out_size < axis.in_size:
        return axis.rows(range(axis.out_size))
    return axis.columns(range(axis.in_size)).T.contiguous()
