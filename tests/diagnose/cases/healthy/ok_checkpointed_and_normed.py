"""Checkpoints of both kinds around layers with spectral and weight norms."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
from torch.utils.checkpoint import checkpoint

first = nn.utils.parametrizations.spectral_norm(nn.Linear(5, 5))
second = nn.utils.parametrizations.weight_norm(nn.Linear(5, 5))
third, fourth = nn.Linear(5, 5), nn.Linear(5, 2)
h = checkpoint(second, first(torch.randn(6, 5)).tanh(), use_reentrant=False)
with torch.autocast("cpu"):
    out = fourth(checkpoint(third, h, use_reentrant=True))
out.float().square().mean().backward()
