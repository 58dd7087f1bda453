"""A loss weight made by integer division is zero."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
trunk, head = nn.Linear(4, 4), nn.Linear(4, 1)
h = trunk(torch.randn(5, 4))
weight = 1 // 2
loss = h.square().mean() + weight * head(h).square().mean()  # <- cause
loss.backward()
