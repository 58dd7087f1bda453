"""What one view of a lens has opened, called and stepped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from autograd_lens.errors import UnavailableError
from autograd_lens.graph.folding import Folding
from autograd_lens.render.dot import Overlay

if TYPE_CHECKING:
    from autograd_lens.api.stepper import Stepper


@dataclass
class Session:
    """A lens in the notebook and the same lens in a tab beside it each have their own."""

    folding: Folding
    overlay: Overlay | None = None
    stepper: Stepper | None = None
    called: int | None = None
    result: tuple[torch.Tensor | None, ...] = ()

    def stepping(self) -> Stepper:
        if self.stepper is None:
            raise UnavailableError("Stepping has ended. Switch it on again.")
        return self.stepper

    def result_of(self, node: int) -> tuple[torch.Tensor | None, ...]:
        if node != self.called:
            raise UnavailableError("That result is gone. Press Call again.")
        return self.result
