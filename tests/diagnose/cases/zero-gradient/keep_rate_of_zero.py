"""The drop rate is given where the keep rate belongs."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
stem, block, drop_rate = nn.Linear(4, 4), nn.Linear(4, 4), 0.0
h = stem(torch.randn(2, 4))
mask = torch.empty(2, 1).bernoulli_(drop_rate)  # <- cause
(h + block(h) * mask).square().mean().backward()
