"""Sampling fails on the softmax of scores divided by zero."""
# expect: non-finite
import torch
from torch import nn

torch.manual_seed(0)
net, heat = nn.Linear(3, 4), 0.0
with torch.no_grad():
    chances = (net(torch.randn(2, 3)) / heat).softmax(-1)  # <- cause
    torch.multinomial(chances, 1)
