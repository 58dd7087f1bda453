"""A learnable first state is detached before the first step."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
cell, start = nn.GRUCell(3, 5), nn.Parameter(torch.randn(2, 5))
h = start
for x in torch.randn(4, 2, 3):
    h = cell(x, h.detach())  # <- cause
h.square().mean().backward()
