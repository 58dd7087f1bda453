"""What one process of a ``torch.distributed`` job can know alone. The lens sends nothing."""

from __future__ import annotations

import os

import torch.distributed as dist

from autograd_lens.capture.backward.passes import Pass


class Replicas:
    def __init__(self) -> None:
        # torchrun sets these, so a script that fails before it joins the group has a rank too.
        is_launched = "TORCHELASTIC_RUN_ID" in os.environ
        self.rank = int(os.environ["RANK"]) if is_launched else None
        self.world_size = int(os.environ["WORLD_SIZE"]) if is_launched else 1
        self.note_rank()

    def note_rank(self) -> None:
        """The group may be made and destroyed inside the trace."""
        if dist.is_available() and dist.is_initialized():
            self.rank, self.world_size = dist.get_rank(), dist.get_world_size()

    def after_backward(self, finished: Pass) -> None:
        self.note_rank()
