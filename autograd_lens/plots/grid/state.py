"""What the grid explorer is looking at."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from autograd_lens.errors import ArgumentError
from autograd_lens.plots.arguments import private_copy
from autograd_lens.plots.grid.sampling import Neighbour, Sampling

Index = tuple[int, int]


def example_image() -> torch.Tensor:
    """Two hills of different heights."""
    y, x = torch.meshgrid(torch.arange(8.0), torch.arange(8.0), indexing="ij")
    high = torch.exp(-((x - 2.2) ** 2 + (y - 2.6) ** 2) / 4)
    low = torch.exp(-((x - 5.6) ** 2 + (y - 5.2) ** 2) / 3)
    return (9 * high + 6 * low).round()


def example_grid() -> torch.Tensor:
    """A square of points, turned so that its corners leave the image."""
    steps = torch.linspace(-0.85, 0.85, 7)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    cos, sin = math.cos(0.3), math.sin(0.3)
    return torch.stack([cos * x - sin * y + 0.03, sin * x + cos * y + 0.05], dim=-1)


def checked_tensors(
    input: Any, grid: Any, grad_output: Any, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """Copies in ``F.grid_sample``'s full shapes and one dtype."""
    images = private_copy("input", example_image() if input is None else input, device)
    grids = private_copy("grid", example_grid() if grid is None else grid, device)
    if not 2 <= images.dim() <= 4:
        raise ArgumentError(
            f"input has shape {tuple(images.shape)}, but the explorer draws images, not volumes "
            "or signals. Pass (H, W), (C, H, W) or (N, C, H, W)."
        )
    if not 1 <= grids.dim() <= 4 or grids.shape[-1] != 2:
        raise ArgumentError(
            f"grid has shape {tuple(grids.shape)}. Pass (2,), (w, 2), (h, w, 2) or (N, h, w, 2), "
            "with x and y in the last axis."
        )
    dtype = torch.promote_types(images.dtype, grids.dtype)
    images, grids = (each.to(dtype)[(None,) * (4 - each.dim())] for each in (images, grids))
    count = max(len(images), len(grids))
    if {len(images), len(grids)} - {1, count}:
        raise ArgumentError(
            f"input holds {len(images)} images and grid {len(grids)} grids. Pass as many of each."
        )
    images, grids = images.expand(count, -1, -1, -1), grids.expand(count, -1, -1, -1)
    if grad_output is None:
        return images, grids, None
    gradient = private_copy("grad_output", grad_output, device).to(dtype)
    shape = (count, images.shape[1], *grids.shape[1:3])
    try:
        return images, grids, gradient.expand(shape)
    except RuntimeError as error:
        raise ArgumentError(
            f"grad_output has shape {tuple(gradient.shape)}, but the output has {shape}. "
            "Pass a tensor that broadcasts to that."
        ) from error


@dataclass(frozen=True)
class GridState:
    images: torch.Tensor
    grids: torch.Tensor
    grad_output: torch.Tensor | None
    mode: str = "bilinear"
    padding_mode: str = "zeros"
    align_corners: bool = False
    sample: int = 0
    channel: int = 0
    point: Index = (0, 0)
    slice_axis: int = 0
    moved: dict[tuple[int, int, int], tuple[float, ...]] = field(default_factory=dict)
    """New positions by (sample, row, column). ``grids`` stays as it came."""
    note: str = ""
    traced: tuple[str, str, bool] | None = None
    """If ``grad_output`` comes from a trace, the ``settings`` that it was recorded with."""

    @property
    def settings(self) -> tuple[str, str, bool]:
        return self.mode, self.padding_mode, self.align_corners

    @property
    def is_as_traced(self) -> bool:
        """Only then is ``grad_output`` the loss's gradient: it depends on the output."""
        return self.traced == self.settings and not self.moved

    @cached_property
    def sampling(self) -> Sampling:
        image, grid = self.images[self.sample], self.grids[self.sample].clone()
        for (sample, row, column), position in self.moved.items():
            if sample == self.sample:
                grid[row, column] = grid.new_tensor(position)
        gradient = (
            image.new_ones(len(image), *grid.shape[:2])
            if self.grad_output is None
            else self.grad_output[self.sample]
        )
        return Sampling(image, grid, gradient, self.mode, self.padding_mode, self.align_corners)

    @cached_property
    def neighbours(self) -> list[Neighbour]:
        return self.sampling.neighbours(self.point, self.channel)

    @property
    def position(self) -> tuple[float, float]:
        x, y = self.sampling.grid[self.point].tolist()
        return x, y

    @property
    def value(self) -> float:
        return self.sampling.output[self.channel][self.point].item()

    @property
    def gradient(self) -> tuple[float, float]:
        x, y = self.sampling.grid_gradient[self.point].tolist()
        return x, y
