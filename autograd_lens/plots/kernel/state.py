"""What the kernel explorer is looking at."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from autograd_lens import ops
from autograd_lens.plots.kernel.resize import Axis, Resize, modes_for, refusal


def variant_name(mode: str, antialias: bool) -> str:
    return f"{mode}+antialias" if antialias and mode != "lanczos" else mode


def variants(dimensions: int) -> dict[str, tuple[str, bool]]:
    """By name, each (mode, antialias) that torch has for data with this many axes."""
    return {
        variant_name(mode, antialias): (mode, antialias)
        for mode in modes_for(dimensions)
        for antialias in (False, True)
        if not refusal(mode, dimensions, False, antialias)
    }


@dataclass(frozen=True)
class KernelState:
    resize: Resize
    axis_index: int
    """The axis that the one-dimensional plots are of."""
    index: int
    side: str = "output"
    """Whether the picked pixel ``index`` is an ``input`` or an ``output``."""
    compare: tuple[str, ...] = ()
    grad_output: torch.Tensor | None = None
    """(planes, *out_size): batch and channels in one axis."""
    plane: int = 0
    note: str = ""
    traced: Resize | None = None
    """The resize that ``grad_output`` was recorded for, if it comes from a trace."""

    @property
    def axis(self) -> Axis:
        return self.resize.axis(self.axis_index)

    @property
    def axis_names(self) -> tuple[str, ...]:
        return ("depth", "height", "width")[-self.resize.dimensions :]

    @property
    def uniform(self) -> bool:
        """Whether all axes are resized alike."""
        return len(set(self.resize.axes)) == 1

    @property
    def name(self) -> str:
        return variant_name(self.resize.mode, self.resize.antialias)

    @property
    def pixel_count(self) -> int:
        return self.axis.out_size if self.side == "output" else self.axis.in_size

    @property
    def position(self) -> float:
        """The picked pixel's centre, in input pixels."""
        return self.axis.centre(self.index) if self.side == "output" else self.index

    @property
    def output(self) -> int:
        """The picked output, or the one nearest to the picked input."""
        if self.side == "output":
            return self.index
        nearest = round((self.index - self.axis.centre(0)) / (self.axis.step or 1))
        return min(max(nearest, 0), self.axis.out_size - 1)

    @property
    def weights(self) -> dict[int, float]:
        return (self.axis.taps if self.side == "output" else self.axis.sources)(self.index)

    @property
    def overlays(self) -> dict[str, Axis]:
        resize, found = self.resize, {}
        for name, (mode, antialias) in variants(resize.dimensions).items():
            if name in self.compare and name != self.name:
                aligned = not refusal(mode, resize.dimensions, True, antialias)
                other = replace(
                    resize,
                    mode=mode,
                    antialias=antialias,
                    align_corners=resize.align_corners and aligned,
                )
                found[name] = other.axis(self.axis_index)
        return found

    @cached_property
    def real_gradient(self) -> torch.Tensor | None:
        """What ``grad_output`` sends to one plane, as long as the output keeps its size."""
        resize = self.resize
        if self.grad_output is None or tuple(self.grad_output.shape[1:]) != resize.out_size:
            return None
        plane = self.grad_output[self.plane].to(resize.device)[None, None]
        return ops.interpolate_backward(plane, (1, 1, *resize.in_size), **resize.keywords())[0, 0]
