"""A smoke test of a network that ends in LayerNorm shows next to no gradient before the norm."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(7, 16), nn.GELU(), nn.LayerNorm(16))  # <- also
out = net(torch.randn(3, 7))
loss = out.mean()  # <- cause
loss.backward()

# fix: ('distance from a target', 'out.mean()', '(out - torch.randn_like(out)).square().mean()')
