"""Running the user's function thousands of times without leaving a trace."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn


@contextmanager
def undisturbed() -> Iterator[None]:
    """Puts back random state, and the buffers of every module that gets called."""
    buffers: dict[nn.Module, list[tuple[torch.Tensor, torch.Tensor]]] = {}

    def remember(module: nn.Module, _inputs: object) -> None:
        if module not in buffers:
            buffers[module] = [(each, each.detach().clone()) for each in module.buffers(False)]

    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    hook = nn.modules.module.register_module_forward_pre_hook(remember)
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        hook.remove()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for kept in buffers.values():
            for buffer, value in kept:
                buffer.data.copy_(value)
