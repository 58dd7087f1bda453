"""A vector of one element has no direction to learn."""
# expect: zero-gradient
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
score = net(torch.randn(6, 4))
score = nn.functional.normalize(score, dim=1)  # <- cause
(score - torch.randn(6, 1)).square().mean().backward()

# fix: ('remove it', 'nn.functional.normalize(score, dim=1)', 'score')
