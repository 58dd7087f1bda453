"""A block in a list has a step function, and a cache that starts empty."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
h = blocks[0](torch.randn(3, 4))
keys = torch.cat([torch.empty(0, 4), blocks[1](h)])
(h + keys.sign()).square().mean().backward()  # <- cause
