"""A loss on counts has no graph."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
bins = torch.bucketize(net(torch.randn(20, 3)).flatten(), torch.linspace(-1, 1, 5))  # <- cause
loss = (torch.bincount(bins, minlength=6).float() - 3).square().mean()
loss.backward()
