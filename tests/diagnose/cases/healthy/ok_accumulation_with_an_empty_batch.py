"""One of four accumulated batches has no labelled element."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Linear(4, 1)
for index in range(4):
    known = torch.rand(6, 1) > (1.0 if index == 1 else 0.3)
    error = (net(torch.randn(6, 4)) - 1).square()
    ((error * known).sum() / known.sum().clamp(min=1) / 4).backward()
