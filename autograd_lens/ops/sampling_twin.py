"""``grid_sample_field`` and its backward formula in plain torch. Mirrors csrc/sampling.h."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lens.ops.arguments import WORKING_DTYPE

_CUBIC_A = -0.75
_FARTHEST = 2.0**30


class _Taps(NamedTuple):
    """The pixels that each point reads along one axis. Every tensor is (N, points, taps)."""

    pixels: Tensor
    inside: Tensor
    weights: tuple[Tensor, Tensor, Tensor]
    """The weights, and their first and second derivatives with respect to the grid."""


def grid_sample_field(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    x, y = _both_axes(input, grid, mode, padding_mode, align_corners)
    values = _neighbours(input, x, y)
    output = _weigh(values, x, y, 0, 0)
    field = torch.stack([_weigh(values, x, y, 1, 0), _weigh(values, x, y, 0, 1)], dim=-1)
    if mode == "nearest":
        field = torch.zeros_like(field)
    lost = ~_is_finite(grid).unsqueeze(1)
    output = output.masked_fill(lost, torch.nan)
    field = field.masked_fill(lost.unsqueeze(-1), torch.nan)
    shape = (*input.shape[:2], *grid.shape[1:3])
    return output.reshape(shape).to(input.dtype), field.reshape(*shape, 2).to(input.dtype)


def grid_sample_field_backward(
    grad_output: Tensor,
    grad_field: Tensor,
    input: Tensor,
    grid: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of ``input`` and ``grid``, from operations that are differentiable in turn."""
    x, y = _both_axes(input, grid, mode, padding_mode, align_corners)
    values = _neighbours(input, x, y)
    by_x, by_y = grad_field.flatten(2, 3).to(values.dtype).unbind(-1)
    # Each gradient, with the orders in x and y of the derivative that it belongs to.
    terms = [(grad_output.flatten(2).to(values.dtype), 0, 0), (by_x, 1, 0), (by_y, 0, 1)]

    to_x = torch.stack([grad * _weigh(values, x, y, dx + 1, dy) for grad, dx, dy in terms])
    to_y = torch.stack([grad * _weigh(values, x, y, dx, dy + 1) for grad, dx, dy in terms])
    grad_grid = torch.stack([to_x.sum((0, 2)), to_y.sum((0, 2))], dim=-1)
    if mode == "nearest":
        grad_grid, terms = torch.zeros_like(grad_grid), terms[:1]
    grad_grid = grad_grid.masked_fill(~_is_finite(grid).unsqueeze(-1), torch.nan)

    shares = torch.stack([grad[..., None, None] * _outer(x, y, dx, dy) for grad, dx, dy in terms])
    pixels, inside = _flat_pixels(input, x, y)
    inside = inside & _is_finite(grid)[:, None, :, None, None]
    grad_input = values.new_zeros(input.flatten(2).shape).scatter_add(
        2, pixels, shares.sum(0).masked_fill(~inside, 0).flatten(2)
    )
    return grad_input.view(input.shape).to(input.dtype), grad_grid.view(grid.shape).to(grid.dtype)


def _is_finite(grid: Tensor) -> Tensor:
    return grid.flatten(1, 2).isfinite().all(dim=-1)


def _both_axes(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> tuple[_Taps, _Taps]:
    points = grid.flatten(1, 2).to(WORKING_DTYPE[grid.dtype])
    points = points.masked_fill(~points.isfinite(), 0)
    return (
        _axis_taps(points[..., :1], input.shape[3], mode, padding_mode, align_corners),
        _axis_taps(points[..., 1:], input.shape[2], mode, padding_mode, align_corners),
    )


def _axis_taps(point: Tensor, size: int, mode: str, padding: str, align_corners: bool) -> _Taps:
    scale = (size - 1) / 2 if align_corners else size / 2
    # One fused multiply-add, as in torch: on a pixel centre, rounding picks the side of the kink.
    shift = torch.full_like(point, 0.0 if align_corners else -0.5)
    position = shift.add(point + 1, alpha=scale).clamp(-_FARTHEST, _FARTHEST)
    if mode == "bicubic":
        left = position.floor()
        offsets = torch.arange(-1, 3, dtype=point.dtype, device=point.device)
        pixels, _ = _pad(left + offsets, size, padding, align_corners)
        value, slope, curvature = _cubic_weights(position - left)
        weights = (value, slope * scale, curvature * scale**2)
    else:
        position, direction = _pad(position, size, padding, align_corners)
        if mode == "nearest":
            pixels = position.round()
            value, slope = torch.ones_like(position), torch.zeros_like(position)
        else:
            left = position.floor()
            pixels = torch.cat([left, left + 1], dim=-1)
            value = torch.cat([1 - (position - left), position - left], dim=-1)
            slope = torch.cat([-direction, direction], dim=-1) * scale
        weights = (value, slope, torch.zeros_like(value))
    whole = pixels.long()
    return _Taps(whole.clamp(0, size - 1), (whole >= 0) & (whole < size), weights)


def _pad(position: Tensor, size: int, padding: str, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Where ``position`` lands in the image, and the derivative of that: 1, -1 or 0."""
    direction = torch.ones_like(position)
    if padding == "zeros":
        return position, direction
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding == "reflection" and span > 0:
        direction = torch.where(position < low, -direction, direction)
        distance = (position - low) * direction
        extra = distance - (distance / (2 * span)).floor() * (2 * span)
        mirrored = extra > span
        position = torch.where(mirrored, 2 * span - extra, extra) + low
        direction = torch.where(mirrored, -direction, direction)
    interior = (position > 0) & (position < size - 1)
    clipped = torch.where(interior, position, position.detach().clamp(0, size - 1))
    return clipped, direction * interior


def _cubic_weights(t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The four Keys weights at the fraction ``t``, and their two derivatives."""
    a, s = _CUBIC_A, 1 - t
    value = [
        a * t * s * s,
        ((a + 2) * t - (a + 3)) * t * t + 1,
        ((a + 2) * s - (a + 3)) * s * s + 1,
        a * s * t * t,
    ]
    slope = [
        a * s * (1 - 3 * t),
        (3 * (a + 2) * t - 2 * (a + 3)) * t,
        (2 * (a + 3) - 3 * (a + 2) * s) * s,
        a * t * (3 * s - 1),
    ]
    curvature = [
        a * (6 * t - 4),
        6 * (a + 2) * t - 2 * (a + 3),
        6 * (a + 2) * s - 2 * (a + 3),
        a * (6 * s - 4),
    ]
    return torch.cat(value, dim=-1), torch.cat(slope, dim=-1), torch.cat(curvature, dim=-1)


def _flat_pixels(input: Tensor, x: _Taps, y: _Taps) -> tuple[Tensor, Tensor]:
    """Indices into the flattened planes, (N, C, points * taps²), and which taps are in them."""
    pixels = y.pixels.unsqueeze(-1) * input.shape[3] + x.pixels.unsqueeze(-2)
    inside = y.inside.unsqueeze(-1) & x.inside.unsqueeze(-2)
    return pixels.flatten(1).unsqueeze(1).expand(-1, input.shape[1], -1), inside.unsqueeze(1)


def _neighbours(input: Tensor, x: _Taps, y: _Taps) -> Tensor:
    """The values around each point, (N, C, points, taps, taps), with zeros outside the image."""
    pixels, inside = _flat_pixels(input, x, y)
    values = input.flatten(2).to(WORKING_DTYPE[input.dtype]).gather(2, pixels)
    return values.unflatten(2, inside.shape[2:]).masked_fill(~inside, 0)


def _outer(x: _Taps, y: _Taps, order_x: int, order_y: int) -> Tensor:
    return (y.weights[order_y].unsqueeze(-1) * x.weights[order_x].unsqueeze(-2)).unsqueeze(1)


def _weigh(values: Tensor, x: _Taps, y: _Taps, order_x: int, order_y: int) -> Tensor:
    """The mixed partial derivative of the output of the given orders, (N, C, points)."""
    return (values * _outer(x, y, order_x, order_y)).sum(dim=(-2, -1))
