"""Whether two tensors hold the same numbers, whatever their layout. NaN equals NaN here."""

from __future__ import annotations

import torch
from torch import Tensor


def dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def same_values(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    first, second = dense(first), dense(second)
    return first.is_meta or bool(((first == second) | (first.isnan() & second.isnan())).all())


def same_but_for_rounding(first: Tensor | None, second: Tensor | None) -> bool:
    """Allows for the error of summing in another order, as GPU kernels do from run to run."""
    if first is None or second is None:
        return first is second
    if same_values(first, second):
        return True
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    if not (first.is_floating_point() or first.is_complex()):
        return False
    first, second = dense(first), dense(second)
    scale = float(first.abs().nan_to_num(0, 0, 0).max())
    tolerance = min(64 * torch.finfo(first.dtype).eps, 0.02) * scale
    return torch.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)
