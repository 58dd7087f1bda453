"""Explorers filled in from a node of a trace."""

from __future__ import annotations

import re
from typing import Any

import torch

from autograd_lens.api.node import Node, record_of
from autograd_lens.errors import ArgumentError, UnavailableError
from autograd_lens.graph.records import NodeRecord
from autograd_lens.jupyter.explorers.widget import Explorer
from autograd_lens.plots.arguments import DeviceLike, resolve_device
from autograd_lens.plots.grid.model import GridModel
from autograd_lens.plots.kernel.model import KernelModel
from autograd_lens.plots.kernel.resize import Resize

RESIZE = re.compile(r"(?:Upsample(\w+?)|AdaptiveAvgPool)([123])D(Aa)?Backward\d")
SAMPLERS = re.compile(r"(GridSampler[23]D|CudnnGridSampler)Backward\d")
NO_GRADIENT = "No gradient reached this node, so ones stand in for grad_output."


def _resize_kind(record: NodeRecord) -> tuple[str, int, bool] | None:
    """The mode, the number of axes, and whether it antialiases."""
    if match := RESIZE.fullmatch(record.name):
        mode = (match[1] or "area").lower().replace("exact", "-exact")
        return mode, int(match[2]), bool(match[3])
    # torch computes an average down to one pixel as a plain mean.
    pooled = re.fullmatch(r"adaptive_avg_pool[123]d|interpolate", record.operation)
    if pooled and record.name.startswith("MeanBackward") and record.inputs[0].tensor:
        volume = record.operation.endswith("3d") or len(record.inputs[0].tensor.shape) == 5
        return "area", 3 if volume else 2, False
    return None


def tab_label(node: Node) -> str | None:
    record = record_of(node)
    if record.kind != "backward":
        return None
    return (
        "Kernel" if _resize_kind(record) else "Field" if SAMPLERS.fullmatch(record.name) else None
    )


def explorer_for(node: Node) -> Explorer:
    return Explorer(kernel_model(node) if tab_label(node) == "Kernel" else grid_model(node))


def _saved(node: Node) -> dict[str, Any]:
    """What the node saved, with the flags and numbers that a loaded trace holds as text."""
    saved = node.saved
    if not saved or "unavailable" in saved:
        reason = saved.get("unavailable", "")
        raise UnavailableError(f"The arguments of {node.name} were not recorded. {reason}".strip())
    words = {"True": True, "False": False, "None": None}
    for name, value in saved.items():
        if isinstance(value, str):
            is_number = re.fullmatch(r"\d+(\.\d+)?(e[-+]\d+)?", value)
            saved[name] = float(value) if is_number else words.get(value, value)
    return saved


def _gradient(node: Node, given: torch.Tensor | None) -> tuple[torch.Tensor | None, str]:
    """The gradient to use, and a note if ones must stand in."""
    if given is not None:
        return given, ""
    try:
        gradient = next(iter(node.incoming), None)
    except UnavailableError as error:
        return None, f"Ones stand in for grad_output. {error}"
    return gradient, NO_GRADIENT if gradient is None else ""


def kernel_model(
    node: Node, grad_output: torch.Tensor | None = None, device: DeviceLike = None
) -> KernelModel:
    record = record_of(node)
    if (kind := _resize_kind(record)) is None:
        raise ArgumentError(
            f"{record.name} is no resize. Pass a node of interpolate or adaptive_avg_pool."
        )
    mode, count, antialias = kind
    before, after = record.inputs[0].tensor, record.outputs[0]
    if before is None or after is None:
        raise UnavailableError(f"The sizes of {record.name} were not recorded.")
    saved = {} if mode == "area" else _saved(node)
    factors = [saved.get(f"scales_{axis}", saved.get("scales")) for axis in "dhw"[-count:]]
    by_factor = None not in factors
    gradient, note = _gradient(node, grad_output)
    resize = Resize.checked(
        before.shape[-count:],
        None if by_factor else after.shape[-count:],
        mode,
        scale_factor=factors if by_factor else None,
        align_corners=saved.get("align_corners"),
        antialias=antialias,
        recompute_scale_factor=None,
        device=resolve_device(device, gradient),
    )
    return KernelModel(resize, (), gradient, note, traced=grad_output is None)


def grid_model(
    node: Node,
    grid: torch.Tensor | None = None,
    grad_output: torch.Tensor | None = None,
    device: DeviceLike = None,
) -> GridModel:
    name = record_of(node).name
    if not SAMPLERS.fullmatch(name):
        raise ArgumentError(f"{name} is not the node of a grid_sample call. Pass one that is.")
    if "3D" in name:
        raise UnavailableError(
            "This node samples a volume, and the grid explorer draws only images. "
            "node.call() gives its gradients."
        )
    saved = _saved(node)
    if name.startswith("Cudnn"):
        # cuDNN's node saves no settings, since torch uses it only for these.
        saved |= {"input": saved.get("self"), "mode": "bilinear", "padding_mode": "zeros"}
        saved["align_corners"] = True
    tensors = {"input": saved.get("input"), "grid": saved.get("grid") if grid is None else grid}
    for label, value in tensors.items():
        if value is None or isinstance(value, str):
            raise UnavailableError(
                f"The {label} of {name} can't be drawn ({value or 'not kept'}). "
                "Trace the code again, or pass the tensors to al.grid_explorer."
            )
    gradient, note = _gradient(node, grad_output) if grid is None else (grad_output, "")
    settings = {key: saved.get(key) for key in ("mode", "padding_mode", "align_corners")}
    traced = gradient is not None and grad_output is None
    return GridModel(tensors["input"], tensors["grid"], gradient, device, note, traced, **settings)
