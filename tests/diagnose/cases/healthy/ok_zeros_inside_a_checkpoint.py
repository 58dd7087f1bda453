"""A redundant bias and a zero-initialised adapter sit inside a reentrant checkpoint."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
from torch.utils.checkpoint import checkpoint

block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
adapter = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4))
nn.init.zeros_(adapter[1].weight)
x = torch.randn(8, 4, requires_grad=True)
checkpoint(lambda h: block(h) + adapter(h), x, use_reentrant=True).sin().mean().backward()

# verdict: inconclusive
