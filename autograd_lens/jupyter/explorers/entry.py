"""The three functions that open an explorer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from autograd_lens.api.node import Node
from autograd_lens.errors import ArgumentError
from autograd_lens.jupyter.explorers import for_node
from autograd_lens.jupyter.explorers.widget import Explorer
from autograd_lens.plots.arguments import DeviceLike, resolve_device
from autograd_lens.plots.field.model import FieldModel
from autograd_lens.plots.grid.model import GridModel
from autograd_lens.plots.kernel.model import KernelModel
from autograd_lens.plots.kernel.resize import Resize

Function = Callable[..., Any]


def kernel_explorer(
    in_size: int | Sequence[int] | torch.Tensor | Node = 16,
    out_size: int | Sequence[int] | None = None,
    mode: str | None = None,
    *,
    scale_factor: float | Sequence[float] | None = None,
    align_corners: bool | None = None,
    antialias: bool | None = None,
    recompute_scale_factor: bool | None = None,
    compare: Sequence[str] = (),
    grad_output: torch.Tensor | None = None,
    device: DeviceLike = None,
) -> Explorer:
    """Show the weights that ``F.interpolate`` uses, and where they send the gradient.

    Args:
        in_size: The input's size: one number, or one for each axis. Also a batch (N, C, ...), or
            a trace's resize node, whose arguments then fill in all that you leave out.
        out_size: The output's size. Without it or ``scale_factor``, the size is halved.
        mode: As in ``F.interpolate``, like the four keywords that follow. Default: bicubic.
        compare: Modes to overlay, such as ``["bilinear", "bicubic+antialias"]``.
        grad_output: The gradient to send back, in place of ones.
        device: Where ``al.ops`` computes. Default: the tensors' device, else the CPU.
    """
    given = {
        "out_size": out_size,
        "mode": mode,
        "scale_factor": scale_factor,
        "align_corners": align_corners,
        "antialias": antialias,
        "recompute_scale_factor": recompute_scale_factor,
    }
    if isinstance(in_size, Node):
        model = for_node.kernel_model(in_size, grad_output, device)
        model.update(compare=compare, **_without_none(given))
        return Explorer(model)
    size: Any = in_size
    like = grad_output if isinstance(grad_output, torch.Tensor) else None
    if isinstance(in_size, torch.Tensor):
        if not 3 <= in_size.dim() <= 5:
            raise ArgumentError(
                f"The tensor has shape {tuple(in_size.shape)}. Pass a batch (N, C, ...) as "
                "F.interpolate takes it, or just its size."
            )
        size, like = tuple(in_size.shape[2:]), in_size
    resize = Resize.with_defaults(size, device=resolve_device(device, like), **given)
    return Explorer(KernelModel(resize, compare, grad_output))


def grid_explorer(
    input: torch.Tensor | Node | None = None,
    grid: torch.Tensor | None = None,
    mode: str | None = None,
    padding_mode: str | None = None,
    align_corners: bool | None = None,
    *,
    grad_output: torch.Tensor | None = None,
    device: DeviceLike = None,
) -> Explorer:
    """Show what ``F.grid_sample`` reads, and the gradients of its grid and its input.

    It works on copies: dragging a point leaves your grid as it is.

    Args:
        input: (H, W), (C, H, W) or (N, C, H, W). Also a trace's ``grid_sample`` node, whose
            arguments then fill in all that you leave out. Default: an example.
        grid: (2,), (w, 2), (h, w, 2) or (N, h, w, 2), holding (x, y) from −1 to 1.
        mode: As in ``F.grid_sample``, with its default, like the two that follow.
        grad_output: The gradient to send back, in place of ones.
        device: Where ``al.ops`` computes. Default: the tensors' device, else the CPU.
    """
    given = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    if isinstance(input, Node):
        model = for_node.grid_model(input, grid, grad_output, device)
    else:
        model = GridModel(input, grid, grad_output, device)
    model.update(**_without_none(given))
    return Explorer(model)


def gradient_field(
    fn: Function | Sequence[Function] | Mapping[str, Function],
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    *,
    at: Any = None,
    along: Sequence[Any] | None = None,
    start: Any = None,
    learning_rate: float | None = None,
    steps: int = 60,
    resolution: int | None = None,
    eps: float | None = None,
    dtype: torch.dtype | None = None,
    device: DeviceLike = None,
) -> Explorer:
    """Plot autograd's gradient of a function beside its finite differences.

    Args:
        fn: ``f(x)`` or ``f(x, y)``: scalar tensors in, one number out. With ``ylim``, a function
            of one argument gets ``(x, y)`` as one tensor. A list or dict puts several side by side.
        xlim: The first variable's range. Default: (−2, 2), or 1 either side of ``at``.
        ylim: The second variable's range.
        at: A tensor, a list or dict of tensors, or a module, around which to plot a loss. ``fn``
            is called with copies: ``fn(*tensors)``, ``fn(dict)`` or ``fn(module)``.
        along: One or two axes through ``at``. Each is a coordinate (an index, ``(tensor, index)``
            or ``(name, index)``), a direction shaped like ``at``, or ``"random"``, the default.
        start: A point, or a list of points, to run gradient descent from.
        learning_rate: Of the descent. Default: chosen so that the descents do not overshoot.
        steps: Of the descent.
        resolution: Points along each axis. Default: 201 for one variable, 41 for two.
        eps: The step of the finite differences. Default: chosen from the range and the dtype.
        dtype: Of the variables. Default: ``at``'s, else torch's default.
        device: Of the variables. Default: ``at``'s, else the CPU.
    """
    model = FieldModel(
        fn,
        at=at,
        along=along,
        dtype=dtype,
        device=device,
        xlim=xlim,
        ylim=ylim,
        start=start,
        learning_rate=learning_rate,
        steps=steps,
        resolution=resolution,
        eps=eps,
    )
    return Explorer(model)


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
