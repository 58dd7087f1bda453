"""A learnable fill value is given to full."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
level, net = torch.tensor(0.7, requires_grad=True), nn.Linear(3, 1)
print(level.item())
pad = torch.full((4, 3), level.item())  # <- cause
net(pad).square().mean().backward()
