"""Boundary values are written over the whole prediction by a wrong slice."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

net, rest = nn.Linear(3, 6), nn.Linear(6, 1)
field = net(torch.randn(4, 3))
field[:, 0:] = 1.0  # <- cause
loss = rest(field).square().mean()
loss.backward()

# reason: overwrites every element
