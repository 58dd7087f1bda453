"""The hooks and patches through which a trace sees optimizers at work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any

from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from autograd_lens.capture.forward.function_calls import Replace

Listeners = Callable[[], Sequence[Any]]


def watch_training(replace: Replace, undo: ExitStack, listeners: Listeners) -> None:
    def stepped(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        for listener in listeners():
            listener.optimizer_stepped(sys._getframe(1), optimizer)

    # A step may clear the gradients that it uses, or compute them itself through a closure.
    undo.callback(register_optimizer_step_pre_hook(stepped).remove)
    undo.callback(register_optimizer_step_post_hook(stepped).remove)


def optimizer_built(frame: FrameType, listeners: Sequence[Any]) -> None:
    """``frame`` is that of ``Optimizer.__init__``."""
