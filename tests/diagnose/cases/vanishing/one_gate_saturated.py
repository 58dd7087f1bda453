"""A gate beside a healthy trunk starts far in its flat range."""
# expect: vanishing
import torch
import torch.nn as nn

torch.manual_seed(0)
trunk, gate = nn.Linear(4, 4), nn.Linear(4, 4)
nn.init.constant_(gate.bias, -18.0)  # <- cause
h = trunk(torch.randn(8, 4))
out = h + gate(h).sigmoid() * h  # <- also
out.square().mean().backward()
