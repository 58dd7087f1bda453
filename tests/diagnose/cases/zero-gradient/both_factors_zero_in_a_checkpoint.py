"""Both low-rank factors start at zero, under a checkpoint."""
# expect: zero-gradient
import torch
from torch import nn

torch.manual_seed(0)
from torch.utils.checkpoint import checkpoint
base, down, up = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 2, bias=False), nn.Linear(2, 8, bias=False)
nn.init.zeros_(down.weight), nn.init.zeros_(up.weight)  # <- cause
checkpoint(lambda x: base(x) + up(down(x)), torch.randn(2, 3, 8), use_reentrant=False).square().mean().backward()

# reason: `down.weight` and `up.weight` are both all zeros
