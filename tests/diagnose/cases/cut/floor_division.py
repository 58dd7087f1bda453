"""Floor division has no derivative in torch."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
h = net(torch.randn(8, 4))
buckets = h // 2  # <- cause
(buckets + h.exp()).square().mean().backward()

# fix: ('(step(x) - x).detach()', 'h // 2', 'h + (h // 2 - h).detach()')
