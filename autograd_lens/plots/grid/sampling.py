"""One image sampled at one grid: outputs, gradients, and one point's arithmetic."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from autograd_lens import ops

# In the order of ATen's codes for them.
MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")
SLICE_PIXELS = 12
FARTHEST_SLICE = 1e4


def either(pairs: torch.Tensor) -> torch.Tensor:
    """``pairs.any(-1)``, which torch is slow at for an axis of two."""
    return pairs[..., 0] | pairs[..., 1]


@dataclass(frozen=True)
class Neighbour:
    """A pixel that a sample depends on. Padding can fold several taps into one pixel."""

    row: int
    column: int
    weight: float
    weight_slope: tuple[float, float]
    """The weight's derivative with respect to the grid's x and y."""
    value: float
    """The pixel in the channel on show."""
    weight_gradient: float
    """L's gradient with respect to the weight: grad_output · pixel, over all channels."""

    @property
    def grid_gradient(self) -> tuple[float, float]:
        x, y = self.weight_slope
        return self.weight_gradient * x, self.weight_gradient * y


@dataclass(frozen=True)
class Sampling:
    """Positions are the grid's own: x across and y down, from −1 to 1. Axis 0 is x."""

    image: torch.Tensor
    """(C, H, W)"""
    grid: torch.Tensor
    """(h, w, 2)"""
    grad_output: torch.Tensor
    """(C, h, w)"""
    mode: str
    padding_mode: str
    align_corners: bool

    def size(self, axis: int) -> int:
        return self.image.shape[-1 - axis]

    def pitch(self, axis: int) -> float:
        """The distance between pixel centres."""
        return 2 / max(self.size(axis) - self.align_corners, 1)

    def position(self, axis: int, pixel: float) -> float:
        return (pixel - (self.size(axis) - 1) / 2) * self.pitch(axis)

    def pixel(self, axis: int, position: float) -> float:
        size = self.size(axis)
        return position * (size - self.align_corners) / 2 + (size - 1) / 2

    def sample(
        self, image: torch.Tensor, points: torch.Tensor, mode: str = ""
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Values (C, ...) and their derivatives (C, ..., 2) at ``points`` (..., 2)."""
        settings = (mode or self.mode, self.padding_mode, self.align_corners)
        values, field = ops.grid_sample_field(image[None], points.reshape(1, 1, -1, 2), *settings)
        return values.reshape(-1, *points.shape[:-1]), field.reshape(-1, *points.shape)

    @cached_property
    def _sampled(self) -> tuple[torch.Tensor, torch.Tensor]:
        output, field = self.sample(self.image, self.grid)
        if self.mode == "nearest":
            # torch writes zeros here without looking at grad_output, even if that is NaN.
            return output, torch.zeros_like(self.grid)
        return output, (field * self.grad_output[..., None]).sum(0)

    @property
    def output(self) -> torch.Tensor:
        return self._sampled[0]

    @property
    def grid_gradient(self) -> torch.Tensor:
        return self._sampled[1]

    def input_gradient(self, channels: slice) -> torch.Tensor:
        gradient, _ = torch.ops.aten.grid_sampler_2d_backward(
            self.grad_output[None, channels],
            self.image[None, channels],
            self.grid[None],
            MODES.index(self.mode),
            PADDINGS.index(self.padding_mode),
            self.align_corners,
            [True, False],
        )
        return gradient[0]

    @cached_property
    def outside(self) -> torch.Tensor:
        """(h, w): whether a point lies beyond −1 or 1, where padding decides its value."""
        return either(self.grid.abs() > 1)

    def _weights_along(self, axis: int, position: float) -> list[tuple[int, float, float]]:
        """(pixel, weight, slope) along one axis, read off by sampling one-hot images."""
        size, pixel = self.size(axis), self.pixel(axis, position)
        if self.padding_mode == "reflection":
            low, span = (0, max(size - 1, 1)) if self.align_corners else (-0.5, size)
            pixel = low + span - abs((pixel - low) % (2 * span) - span)
        near = min(max(math.floor(pixel), 0), size - 1)
        pixels = range(max(near - 2, 0), min(near + 4, size))
        one_hot = self.image.new_zeros(len(pixels), 1, size)
        one_hot[range(len(pixels)), 0, pixels] = 1
        weights, slopes = self.sample(one_hot, self.grid.new_tensor([position, 0]))
        return list(zip(pixels, weights.tolist(), slopes[:, 0].tolist(), strict=True))

    def neighbours(self, point: tuple[int, int], channel: int) -> list[Neighbour]:
        x, y = self.grid[point].tolist()
        if not math.isfinite(x + y):
            return []
        across, down = self._weights_along(0, x), self._weights_along(1, y)
        top, left = down[0][0], across[0][0]
        patch = self.image[:, top : top + len(down), left : left + len(across)].double()
        values = patch[channel].tolist()
        gradients = (patch * self.grad_output[:, point[0], point[1], None, None]).sum(0).tolist()
        return [
            Neighbour(
                row,
                column,
                wx * wy,
                (dx * wy, wx * dy),
                values[row - top][column - left],
                gradients[row - top][column - left],
            )
            for row, wy, dy in down
            for column, wx, dx in across
            if wx * wy or dx * wy or wx * dy
        ]

    def slice_positions(self, axis: int, through: float) -> torch.Tensor:
        """(pieces, 7) positions. A piece is half a pixel, so no jump or kink falls inside one."""
        size = self.size(axis)
        low, high = -2, size + 1
        centre = round(self.pixel(axis, through)) if abs(through) <= FARTHEST_SLICE else size // 2
        if size > SLICE_PIXELS or not low <= centre <= high:
            centre = 2 * (centre // 2)
            low, high = centre - SLICE_PIXELS // 2, centre + SLICE_PIXELS // 2
        starts = torch.arange(2 * low, 2 * high, dtype=torch.float64) / 2
        pixels = starts[:, None] + torch.linspace(0.002, 0.498, 7, dtype=torch.float64)
        return ((pixels - (size - 1) / 2) * self.pitch(axis)).to(self.grid)

    def slice_through(
        self, point: tuple[int, int], channel: int, axis: int, mode: str
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Positions along an axis through a point, with the value and its derivative at each."""
        positions = self.slice_positions(axis, self.grid[point][axis].item())
        points = self.grid[point].repeat(*positions.shape, 1)
        points[..., axis] = positions
        values, field = self.sample(self.image[channel, None], points, mode)
        return positions, values[0], field[0, ..., axis]
