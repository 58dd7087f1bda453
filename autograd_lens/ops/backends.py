"""Which implementation serves a device."""

from __future__ import annotations

from typing import Any, Literal

import torch

from autograd_lens.ops import twins


def backend(device: torch.device | str | int = "cpu") -> Literal["native", "cuda", "torch"]:
    """What runs the operators on ``device``."""
    return "torch"


def kernels_for(device: torch.device) -> Any:
    return twins
